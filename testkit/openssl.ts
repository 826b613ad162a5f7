import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { isIP } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

export interface Certificate {
  readonly ca: string;
  readonly cert: string;
  readonly key: string;
}

/** A certificate for these names, URIs and IP addresses, signed by an authority made for it alone. All PEM. */
export function issueCertificate(names: readonly string[], { isExpired = false } = {}): Certificate {
  const folder = mkdtempSync(join(tmpdir(), "pcx-certificate-"));
  const read = (file: string): string => readFileSync(join(folder, file), "utf8");
  const openssl = (command: string): unknown =>
    execFileSync("openssl", command.split(" "), { cwd: folder, stdio: "pipe" });
  const issue = (file: string, more: string): void => {
    const common = "req -x509 -config /dev/null -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    openssl(`${common} -subj /CN=pcx-test-${file} -keyout ${file}.key -out ${file}.pem ${more}`);
  };
  try {
    const altNames = names
      .map((name) => `${isIP(name) ? "IP" : name.includes("://") ? "URI" : "DNS"}:${name}`)
      .join(",");
    issue("ca", "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign");
    issue("leaf", `-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=${altNames}`);
    // `req` takes no life that has ended already. This one ends as it begins.
    if (isExpired) {
      openssl("x509 -x509toreq -copy_extensions copy -in leaf.pem -key leaf.key -out leaf.csr");
      openssl("x509 -req -copy_extensions copy -in leaf.csr -CA ca.pem -CAkey ca.key -days 0 -out leaf.pem");
    }
    return { ca: read("ca.pem"), cert: read("leaf.pem"), key: read("leaf.key") };
  } finally {
    rmSync(folder, { recursive: true });
  }
}
