/** Spans in the JSON encoding of OTLP, where ids are hex, enums are numbers and 64-bit integers are text. */

import { VERSION } from "../platform/version.ts";
import type { Trace } from "../proto/telemetry/trace.ts";

export const TRACES_PATH = "/v1/traces";

const KINDS = { internal: 1, server: 2, client: 3 };
const STATUS_ERROR = 2;
const MAX_TEXT_LENGTH = 256;

export interface Span extends Trace {
  readonly parentId: string | undefined;
}

type Attributes = Readonly<Record<string, string | number | boolean | undefined>>;

/** What a span says. Numbers among its attributes are whole. */
export interface SpanFacts {
  readonly name: string;
  readonly kind: keyof typeof KINDS;
  readonly at: string;
  readonly totalMs: number;
  /** A failure's code or status. Its detail may quote a caller, so that stays in the log. */
  readonly error: string | undefined;
  readonly attributes: Attributes;
}

export function encodeSpan({ traceId, spanId, parentId }: Span, facts: SpanFacts): string {
  const { name, kind, at, totalMs, error, attributes } = facts;
  const start = BigInt(Date.parse(at)) * 1_000_000n;
  return JSON.stringify({
    traceId,
    spanId,
    parentSpanId: parentId,
    name: shortened(name),
    kind: KINDS[kind],
    startTimeUnixNano: String(start),
    endTimeUnixNano: String(start + BigInt(Math.round(totalMs * 1e6))),
    attributes: keyValuesOf({ ...attributes, "error.type": error }),
    status: error === undefined ? undefined : { code: STATUS_ERROR },
  });
}

/** An `ExportTraceServiceRequest` that holds these encoded spans. */
export function encodeRequest(instance: string, spans: readonly string[]): string {
  const attributes = keyValuesOf({
    "service.name": "pcx",
    "service.version": VERSION,
    "service.instance.id": instance,
  });
  const resource = JSON.stringify({ attributes });
  return `{"resourceSpans":[{"resource":${resource},"scopeSpans":[{"scope":{"name":"pcx"},"spans":[${spans.join(",")}]}]}]}`;
}

/** How many spans a collector's successful reply says that it did not take. */
export function rejectedIn(reply: string): number {
  try {
    return Math.max(0, Math.trunc(Number(JSON.parse(reply).partialSuccess.rejectedSpans)) || 0);
  } catch {
    return 0;
  }
}

function keyValuesOf(attributes: Attributes): object[] {
  return Object.entries(attributes).flatMap(([key, value]): object[] => {
    if (value === undefined) return [];
    if (typeof value === "string") return [{ key, value: { stringValue: shortened(value) } }];
    return [{ key, value: typeof value === "number" ? { intValue: String(value) } : { boolValue: value } }];
  });
}

/** By way of UTF-8, since half of a surrogate pair could make a collector refuse the whole batch. */
function shortened(text: string): string {
  return Buffer.from(text.slice(0, MAX_TEXT_LENGTH)).toString();
}
