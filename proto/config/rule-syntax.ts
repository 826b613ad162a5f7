import { METHODS } from "node:http";
import { domainToASCII } from "node:url";

const FINAL_DOT = /\.$/;

export interface PathRule {
  /** Upper case, or `*`. */
  readonly method: string;
  readonly path: string;
}

/** `GET /repos/**` */
export function parsePathRule(text: string): PathRule | undefined {
  const [, word, path] = /^(\S+)\s+(\/[^\s?#\\]*)$/.exec(text.trim()) ?? [];
  const method = word?.toUpperCase();
  if (!method || !path || (method !== "*" && !METHODS.includes(method))) return undefined;
  // Clients send accents composed, whichever way an editor saved them.
  return { method, path: path.normalize() };
}

export interface HostRule {
  /** In the form that `URL` gives a host name, with `*` and `**` as they were written. */
  readonly host: string;
  readonly port: number | "*" | undefined;
}

/** `*.example.org`, `api.example.org:8443`, `[2606:4700::1]:*` */
export function parseHostRule(text: string): HostRule | undefined {
  // As in a URL, the full-width forms and the ideographic dot stand for the plain ones.
  const plain = text.normalize("NFKC").replaceAll("。", ".").trim();
  const [, written, port] = /^(\[[\da-fA-F:.]+\]|[^\s:/@?#%[\]\\“”„‘’]+)(?::(\*|\d{1,5}))?$/.exec(plain) ?? [];
  if (!written || Number(port) === 0 || Number(port) > 65_535) return undefined;
  const host = written.includes("*")
    ? written.replace(FINAL_DOT, "").split(".").map(normalLabel).join(".")
    : domainToASCII(written).replace(FINAL_DOT, "");
  // No request has any other host, so a pattern in `denyHosts` would silently refuse nothing.
  if (!/^([\w*-]+(\.[\w*-]+)*|\[.+\])$/.test(host)) return undefined;
  return { host, port: port === undefined || port === "*" ? port : Number(port) };
}

function normalLabel(label: string): string {
  // Alone, a label of digits would be read as an IPv4 address.
  if (/^[\w*-]*$/.test(label)) return label.toLowerCase();
  // Punycode moves a label's letters about, so a wildcard cannot stand among them.
  return label.includes("*") ? "" : domainToASCII(label);
}
