import type { TLSSocket } from "node:tls";

/** What a caller showed in its TLS handshake. */
export interface ClientCertificate {
  /** Its URIs and DNS names, and `CN=` with its common name. None if it is not trusted. */
  readonly names: readonly string[];
  readonly expiresAt: number;
  /** Why it is not trusted, in OpenSSL's words. */
  readonly problem?: string;
}

/** A pattern fits only a name of its own kind, so `*.corp.example` cannot fit a URI that ends so. */
export function kindOfName(name: string): "CN" | "URI" | "DNS" {
  if (name.startsWith("CN=")) return "CN";
  return name.includes(":") ? "URI" : "DNS";
}

/** Case means nothing in a DNS name. */
export function comparableName(name: string): string {
  return kindOfName(name) === "DNS" ? name.toLowerCase() : name;
}

export function certificateOn(socket: TLSSocket): ClientCertificate | undefined {
  const certificate = socket.getPeerX509Certificate();
  if (!certificate) return undefined;
  if (!socket.authorized) return { names: [], expiresAt: Infinity, problem: String(socket.authorizationError) };
  // Node writes a name that could be misread, such as one with a comma, as an escaped string in quotes.
  const alternative = (certificate.subjectAltName ?? "").split(", ").flatMap((entry) => {
    const [, kind, name] = /^(URI|DNS):([^"].*)$/.exec(entry) ?? [];
    return name && kindOfName(name) === kind ? name : [];
  });
  // An SVID may have no subject at all.
  const common = (certificate.subject ?? "").split("\n").filter((part) => kindOfName(part) === "CN");
  return { names: [...alternative, ...common], expiresAt: Date.parse(certificate.validTo) };
}
