/** A request's part in a trace. */
import { GRPC_STATUSES } from "../../proto/telemetry/grpc.ts";
import { parseTrace, type Trace } from "../../proto/telemetry/trace.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import type { SpanFacts } from "../../tracing/otlp.ts";
import { headerValue, type RawHeaders } from "../http/headers.ts";
import { holdsToken } from "../http/token.ts";

/** Like any header, neither of the two goes on if it holds the caller's `token`. */
export function traceOfRequest(headers: RawHeaders, token?: string): Trace | undefined {
  const traceparent = headerValue(headers, "traceparent");
  if (traceparent === undefined) return undefined;
  const clean = (value = ""): string | undefined => (token && holdsToken(value, token) ? undefined : value);
  return parseTrace(clean(traceparent), clean(headerValue(headers, "tracestate")));
}

/** With no path, since some APIs keep their secret there. The request's id leads to the log, which has it. */
export function factsOfRequest(record: TrafficRecord): SpanFacts {
  const { method, host, status, grpcStatus, code, at, totalMs } = record;
  // A caller can make up any name; only one that led to a host is a connection's.
  const connection = host && record.connection;
  return {
    name: connection ? `${method} ${connection}` : method,
    kind: host ? "client" : "server",
    at,
    totalMs,
    error: code ?? (status >= 400 ? String(status) : grpcStatus === "OK" ? undefined : grpcStatus),
    attributes: {
      "http.request.method": method,
      "http.response.status_code": status,
      "rpc.grpc.status_code": grpcStatus && GRPC_STATUSES.indexOf(grpcStatus),
      "server.address": host,
      "server.port": record.port,
      "network.peer.address": record.address,
      "pcx.request_id": record.requestId,
      "pcx.workspace": record.workspace,
      "pcx.caller": record.caller,
      "pcx.connection": connection,
      "pcx.module": record.module,
      "pcx.verdict": record.verdict,
      "pcx.queued_ms": record.queuedMs,
    },
  };
}
