export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
/** The longest that a timer can run. Past it, Node fires at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

const MS_BY_UNIT = new Map([
  ["ms", 1],
  ["s", SECOND],
  ["sec", SECOND],
  ["m", MINUTE],
  ["min", MINUTE],
  ["h", HOUR],
  ["d", DAY],
]);

const BYTES_BY_UNIT = new Map([
  ["b", 1],
  ["kb", KiB],
  ["kib", KiB],
  ["mb", MiB],
  ["mib", MiB],
  ["gb", GiB],
  ["gib", GiB],
]);

function parseQuantity(text: string, units: ReadonlyMap<string, number>): number | undefined {
  const [, amount, unit = ""] = /^(\d{1,12}(?:\.\d{1,6})?)\s?([a-z]+)$/.exec(text.trim().toLowerCase()) ?? [];
  const scale = units.get(unit);
  return scale === undefined ? undefined : Math.round(Number(amount) * scale);
}

/** `30s` in milliseconds. */
export function parseDuration(text: string): number | undefined {
  return parseQuantity(text, MS_BY_UNIT);
}

/** For a duration that a schema has accepted. Stored documents keep it as text, as the user wrote it. */
export function durationMs(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined) throw new RangeError(`"${text}" is not a duration`);
  return ms;
}

/** In the largest unit that keeps it whole, as a user would write it: `90 s`, `10 min`. */
export function formatDuration(ms: number): string {
  const unit = ["d", "h", "min", "s"].find((name) => ms > 0 && ms % (MS_BY_UNIT.get(name) as number) === 0) ?? "ms";
  return `${ms / (MS_BY_UNIT.get(unit) as number)} ${unit}`;
}

/** `512MB` in bytes. */
export function parseSize(text: string): number | undefined {
  return parseQuantity(text, BYTES_BY_UNIT);
}

/** `80/s`, `600/min` or `100/15min` in requests a second. */
export function parseRate(text: string): number | undefined {
  const [, count, periods, unit] = /^(\d{1,12}(?:\.\d{1,6})?)\s?\/\s?(\d[\d.]*)?\s?([a-z]+)$/i.exec(text.trim()) ?? [];
  const periodMs = parseDuration(`${periods ?? 1}${unit}`);
  return periodMs && Number(count) > 0 ? (Number(count) * SECOND) / periodMs : undefined;
}
