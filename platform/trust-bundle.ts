import { hash, randomUUID } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { rootCertificates } from "node:tls";

/** Debian's, Red Hat's, SUSE's, and that of Alpine, macOS and the BSDs. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** The system's roots, and then these certificates. */
export function trustBundle(certificates: string): string {
  const system = SYSTEM_BUNDLES.find((path) => existsSync(path));
  return `${system ? readFileSync(system, "utf8") : rootCertificates.join("\n")}\n${certificates}`;
}

/**
 * Writes the system's roots and these certificates to one file that anyone may read, and returns its path. The file is
 * named by its content, so that a program which is using an earlier one is not disturbed.
 */
export function writeTrustBundle(folder: string, certificates: string): string {
  const bundle = trustBundle(certificates);
  const path = resolve(folder, `ca-bundle-${hash("sha256", bundle).slice(0, 16)}.pem`);
  // Landlock grants a file and not its name, so a sandbox could not read one that had taken its place.
  if (existsSync(path) && readFileSync(path, "utf8") === bundle) return path;
  const draft = `${path}.${randomUUID()}`;
  mkdirSync(folder, { recursive: true });
  writeFileSync(draft, bundle);
  chmodSync(draft, 0o644);
  renameSync(draft, path);
  return path;
}
