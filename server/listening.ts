import { X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { readTextFile } from "../files/text-file.ts";
import { certificateIn } from "../proto/config/credentials.ts";
import type { ListenerTls, TlsFiles, TlsIdentity } from "../proto/config/settings.ts";
import { messageOf, PcxError } from "../proto/failure.ts";
import { type Endpoint, formatEndpoint } from "../proto/http.ts";

export function readIdentity(files: TlsFiles | undefined): ListenerTls | undefined {
  if (!files) return undefined;
  const identity = { cert: readTextFile(files.cert), key: readTextFile(files.key) };
  try {
    createSecureContext(identity);
  } catch (error) {
    throw new PcxError(
      "invalid",
      `${files.cert} and ${files.key} are not a certificate and its key, in PEM form (${messageOf(error)})`,
    );
  }
  return files.clientCa === undefined ? identity : { ...identity, ca: readAuthorities(files.clientCa) };
}

function readAuthorities(path: string): string[] {
  const blocks = readTextFile(path).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  const authorities = blocks.flatMap((block) => certificateIn(block)?.toString() ?? []);
  if (authorities.length > 0 && authorities.length === blocks.length) return authorities;
  throw new PcxError("invalid", `${path} is not a list of certificates in PEM form; correct tls.gateway.clientCa`);
}

export function fingerprintOf(tls: TlsIdentity | undefined): string | undefined {
  return tls && new X509Certificate(tls.cert).fingerprint256;
}

export function urlOf(bound: Endpoint, tls: TlsIdentity | undefined): string {
  return `${tls ? "https" : "http"}://${formatEndpoint(bound)}`;
}

/** A URL at which this machine reaches a listener, also one that is bound to every address. */
export function localUrl(url: string): string {
  return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
}

export function explainListenError(setting: string, endpoint: Endpoint): (error: NodeJS.ErrnoException) => never {
  return (error) => {
    const cause = error.code === "EADDRINUSE" ? "another program has that port" : messageOf(error);
    throw new PcxError(
      "unavailable",
      `cannot listen on ${formatEndpoint(endpoint)}: ${cause}; choose another address with --${setting}`,
    );
  };
}
