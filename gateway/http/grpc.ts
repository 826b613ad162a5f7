/** What the gateway reads and writes of gRPC's headers. */
import { constants } from "node:http2";
import type { FailureCode } from "../../proto/failure.ts";
import { GRPC_STATUSES, type GrpcStatus } from "../../proto/telemetry/grpc.ts";
import { HOUR, MINUTE, SECOND } from "../../proto/units.ts";
import type { Fault } from "./fault.ts";
import { firstHeaderValue, type RawHeaders } from "./headers.ts";
import type { InboundRequest } from "./request.ts";

/** Clients take only a few KB of trailers. */
const MAX_MESSAGE_LENGTH = 1000;
const MAX_TIMEOUT_COUNT = 99_999_999;
const MS_BY_UNIT: Readonly<Record<string, number>> = { H: HOUR, M: MINUTE, S: SECOND, m: 1, u: 1e-3, n: 1e-6 };

const STATUS_BY_CODE: Readonly<Record<FailureCode, GrpcStatus>> = {
  invalid: "INVALID_ARGUMENT",
  unauthenticated: "UNAUTHENTICATED",
  denied: "PERMISSION_DENIED",
  approval_required: "PERMISSION_DENIED",
  not_found: "NOT_FOUND",
  conflict: "ABORTED",
  too_large: "RESOURCE_EXHAUSTED",
  rate_limited: "RESOURCE_EXHAUSTED",
  cancelled: "CANCELLED",
  internal: "INTERNAL",
  dns_failed: "UNAVAILABLE",
  connect_failed: "UNAVAILABLE",
  tls_failed: "UNAVAILABLE",
  upstream_failed: "UNAVAILABLE",
  outcome_unknown: "UNKNOWN",
  overloaded: "UNAVAILABLE",
  unavailable: "UNAVAILABLE",
  timeout: "DEADLINE_EXCEEDED",
};

const STATUS_BY_RESET: Readonly<Record<number, GrpcStatus>> = {
  [constants.NGHTTP2_REFUSED_STREAM]: "UNAVAILABLE",
  [constants.NGHTTP2_CANCEL]: "CANCELLED",
  [constants.NGHTTP2_ENHANCE_YOUR_CALM]: "RESOURCE_EXHAUSTED",
  [constants.NGHTTP2_INADEQUATE_SECURITY]: "PERMISSION_DENIED",
};

/** Not `timeout`, which a breaker counts: any caller could then open the circuit for all, with short deadlines. */
export const DEADLINE_PASSED: Fault = {
  code: "cancelled",
  status: 504,
  grpcStatus: "DEADLINE_EXCEEDED",
  detail: "the call's own deadline passed before its reply was whole; give it a later one if it needs longer",
};

/** gRPC-Web is another protocol, and passes as plain HTTP. */
export function hasGrpcType(headers: RawHeaders): boolean {
  return /^application\/grpc\s*($|[+;])/i.test(firstHeaderValue(headers, "content-type") ?? "");
}

export function isGrpcCall({ method, headers }: Pick<InboundRequest, "method" | "headers">): boolean {
  return method === "POST" && hasGrpcType(headers);
}

/** The status in a reply's trailers, or in the head of a reply that has nothing else. */
export function grpcStatusIn(fields: RawHeaders): GrpcStatus | undefined {
  const number = firstHeaderValue(fields, "grpc-status");
  return number ? (GRPC_STATUSES[Number(number)] ?? "UNKNOWN") : undefined;
}

export function grpcStatusOf({ grpcStatus, code }: Fault): GrpcStatus {
  return grpcStatus ?? STATUS_BY_CODE[code];
}

/** As the client would read the reset itself. Clients retry UNAVAILABLE, and the upstream may have acted. */
export function grpcStatusOfReset(code: number): GrpcStatus {
  return STATUS_BY_RESET[code] ?? "INTERNAL";
}

/** One of pcx's own errors, as a call's last fields. Without the name, it would read as the upstream's. */
export function grpcTrailersOf(fault: Fault): RawHeaders {
  const message = encodeGrpcMessage(Buffer.from(`pcx: ${fault.detail}`.slice(0, MAX_MESSAGE_LENGTH)));
  return ["grpc-status", String(GRPC_STATUSES.indexOf(grpcStatusOf(fault))), "grpc-message", message];
}

export function encodeGrpcMessage(utf8: Buffer): string {
  const escaped = (byte: string): string => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`;
  return utf8.toString("latin1").replace(/[^\x20-\x24\x26-\x7e]|^ | $/g, escaped);
}

export function decodeGrpcMessage(text: string): Buffer {
  const unescaped = text.replace(/%([\da-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
  return Buffer.from(unescaped, "latin1");
}

/** In milliseconds. Undefined if the call has none that can be read, and the upstream is left to judge it. */
export function grpcTimeoutIn(headers: RawHeaders): number | undefined {
  const [, count, unit] = /^(\d{1,8})([HMSmun])$/.exec(firstHeaderValue(headers, "grpc-timeout") ?? "") ?? [];
  return unit === undefined ? undefined : Number(count) * (MS_BY_UNIT[unit] as number);
}

/** Rounded up, so that the upstream never gives up before the gateway does. */
export function formatGrpcTimeout(ms: number): string {
  return ms <= MAX_TIMEOUT_COUNT ? `${Math.max(1, Math.ceil(ms))}m` : `${Math.ceil(ms / SECOND)}S`;
}
