/** W3C Trace Context. */

/** The span that some work is a child of. Plain JSON. */
export interface Trace {
  readonly traceId: string;
  readonly spanId: string;
  /** Two hex digits. */
  readonly flags: string;
  readonly state?: string | undefined;
}

const MAX_STATE_MEMBERS = 32;
const MAX_STATE_LENGTH = 512;
/** A later version may add fields. A comma means that the header came twice. */
const PARENT = /^(?!ff)([\da-f]{2})-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(-[^,]*)?$/;
const STATE_MEMBER = /^[a-z\d][a-z\d_*/@-]{0,255}=[\x20-\x3c\x3e-\x7e]{1,256}$/;

/** Undefined if `traceparent` is missing or malformed. A malformed `tracestate` is dropped alone. */
export function parseTrace(traceparent: unknown, tracestate: unknown): Trace | undefined {
  const fields = typeof traceparent === "string" && PARENT.exec(traceparent);
  if (!fields) return undefined;
  const [, version, traceId = "", spanId = "", flags = "", added] = fields;
  if (version === "00" && added) return undefined;
  return { traceId, spanId, flags, state: typeof tracestate === "string" ? cleanState(tracestate) : undefined };
}

export function traceIn(headers: Readonly<Record<string, unknown>> | undefined): Trace | undefined {
  return parseTrace(headers?.traceparent, headers?.tracestate);
}

export function headersOfTrace(trace: Trace | undefined): Record<string, string> {
  if (!trace) return {};
  const traceparent = `00-${trace.traceId}-${trace.spanId}-${trace.flags}`;
  return trace.state ? { traceparent, tracestate: trace.state } : { traceparent };
}

export function isSampled({ flags }: Trace): boolean {
  return Number.parseInt(flags, 16) % 2 === 1;
}

/** Past the limits, the oldest members go, and they are the last. */
function cleanState(text: string): string | undefined {
  const members = text.split(",").flatMap((member) => member.trim() || []);
  if (!members.every((member) => STATE_MEMBER.test(member))) return undefined;
  const kept = members.slice(0, MAX_STATE_MEMBERS);
  while (kept.join(",").length > MAX_STATE_LENGTH) kept.pop();
  return kept.join(",") || undefined;
}
