import { STATUS_CODES } from "node:http";
import { type Failure, statusOf } from "./failure.ts";

/** Headers that describe one connection, and so never pass through. */
export const HOP_BY_HOP_HEADERS: ReadonlySet<string> = new Set([
  "connection",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
]);

/** Headers in which proxies and load balancers name the client and themselves, and so what lies inside a network. */
export const PROXY_HEADERS: readonly string[] = [
  ...["x-forwarded-for", "x-forwarded-port", "x-forwarded-proto", "x-forwarded-server", "x-forwarded-client-cert"],
  ...["x-forwarded", "forwarded-for", "x-original-forwarded-for", "x-real-ip", "x-client-ip", "client-ip", "via"],
  ...["true-client-ip", "x-cluster-client-ip", "cf-connecting-ip", "cf-connecting-ipv6", "fastly-client-ip"],
  ...["x-azure-clientip", "x-azure-socketip", "cloudfront-viewer-address", "x-appengine-user-ip"],
  ...["x-envoy-external-address", "x-envoy-peer-metadata", "x-envoy-peer-metadata-id", "x-envoy-original-dst-host"],
  ...["x-envoy-decorator-operation", "x-originating-ip", "x-remote-ip", "x-remote-addr", "fly-client-ip"],
  ...["x-forwarded-user", "x-forwarded-email", "x-forwarded-groups", "x-forwarded-access-token"],
];

/** Set to 1 on a request that is to count as the session in its cookie. */
export const CONSOLE_HEADER = "pcx-console";
/** With it, the request is refused unless the session is this person's. Percent-encoded. */
export const PERSON_HEADER = "pcx-person";
export const REQUEST_ID_HEADER = "pcx-request-id";
export const PROBLEM_TYPE = "application/problem+json";

/** RFC 9457. */
export interface Problem extends Failure {
  readonly title: string;
  readonly status: number;
  readonly requestId: string;
}

export function problemOf({ code, detail, approval }: Failure, requestId: string, status = statusOf(code)): Problem {
  return { title: STATUS_CODES[status] ?? "Cancelled", status, code, detail, ...(approval && { approval }), requestId };
}

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

/** `host:port` or `[address]:port`; `:port` is every IPv4 address. */
export function parseEndpoint(text: string): Endpoint | undefined {
  const [, bracketed, plain, port] = /^(?:\[([\da-fA-F:.]+)\]|([\w.-]*)):(\d{1,5})$/.exec(text.trim()) ?? [];
  if (port === undefined || Number(port) > 65_535) return undefined;
  return { host: bracketed ?? (plain || "0.0.0.0"), port: Number(port) };
}

export function formatEndpoint({ host, port }: Endpoint): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Of an http or https URL, which leaves out the usual one. */
export function portOf({ port, protocol }: URL): number {
  return Number(port || (protocol === "https:" ? 443 : 80));
}

/** A URL writes an IPv6 address in brackets, and a socket takes it bare. */
export function withoutBrackets(host: string): string {
  return host.replace(/^\[|\]$/g, "");
}
