import { decodeJson } from "../../../mesh/format.ts";
import type { Requests } from "../../../mesh/mesh.ts";
import { failureOf } from "../../../proto/failure.ts";
import { encodeGatewayRequest } from "../../../proto/gateway/rpc.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Span } from "../../../tracing/otlp.ts";
import type { SpanExporter, Tracer } from "../../../tracing/tracer.ts";
import type { CallRecord } from "./record.ts";

/** Longer than a gateway waits for the collector. */
const EXPORT_TIMEOUT_MS = 15 * SECOND;

/** A host dials nothing outside, so its spans leave by a gateway. */
export function exporterViaGateway(requests: Requests): SpanExporter {
  return async (question) =>
    decodeJson(
      await requests.send({ tier: "gateway" }, encodeGatewayRequest(question), { timeoutMs: EXPORT_TIMEOUT_MS }),
    );
}

/** `startedAt` is by `performance.now()`. */
export function endSpan(tracer: Tracer, span: Span, record: CallRecord, startedAt: number, failure?: unknown): void {
  const totalMs = performance.now() - startedAt;
  const error = failure === undefined ? undefined : failureOf(failure).code;
  tracer.end(span, () => ({
    // Until the check has passed, the tool's name is whatever its sender wrote.
    name: record.module ? record.tool : "refused call",
    kind: record.sender ? "internal" : "server",
    at: record.at,
    totalMs,
    error,
    attributes: {
      "pcx.request_id": record.requestId,
      "pcx.workspace": record.workspace,
      "pcx.caller": record.caller,
      "pcx.sender": record.sender,
      "pcx.module": record.module,
      "pcx.effect": record.effect,
      "pcx.node": record.node,
      "pcx.run": record.run,
      "pcx.step": record.step,
      "pcx.simulated": record.simulated,
    },
  }));
}
