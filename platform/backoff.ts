export interface Backoff {
  readonly firstMs: number;
  readonly maxMs: number;
}

/** The wait after so many failures in a row, from 1. It doubles, less up to a quarter so that senders drift apart. */
export function backoffMs(failures: number, { firstMs, maxMs }: Backoff): number {
  return Math.min(firstMs * 2 ** (failures - 1), maxMs) * (1 - Math.random() / 4);
}

/** The wait that a `Retry-After` header asks for, in seconds or as a date. Undefined if it is neither. */
export function retryAfterMs(header: string | undefined, now = Date.now()): number | undefined {
  const text = header?.trim() ?? "";
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * 1000;
  // `Date.parse` alone finds a date in almost any text, and would take C's form, which names no zone, for local time.
  const date = /^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}$/.test(text) ? `${text} GMT` : text;
  const at = date.endsWith("GMT") ? Date.parse(date) : Number.NaN;
  return Number.isNaN(at) ? undefined : Math.max(at - now, 0);
}
