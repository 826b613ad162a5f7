import { exactDollars } from "../../proto/models/money.ts";
import { GiB, HOUR, KiB, MINUTE, MiB, SECOND } from "../../proto/units.ts";

const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export function formatCount(count: number): string {
  if (count < 1) return short(count);
  return count < 10_000 ? count.toLocaleString("en", { maximumFractionDigits: count < 10 ? 2 : 0 }) : compact(count);
}

export function formatWhole(count: number): string {
  return count.toLocaleString("en");
}

export function formatMs(ms: number): string {
  if (ms < SECOND) return `${short(Math.round(ms * 10) / 10)} ms`;
  if (ms < MINUTE) return `${short(ms / SECOND)} s`;
  return ms < HOUR ? `${short(ms / MINUTE)} min` : `${short(ms / HOUR)} h`;
}

/** In powers of 1,024, as pcx.yaml writes sizes. */
export function formatBytes(bytes: number): string {
  if (bytes < KiB) return `${bytes} B`;
  if (bytes < MiB) return `${short(bytes / KiB)} KB`;
  return bytes < GiB ? `${short(bytes / MiB)} MB` : `${short(bytes / GiB)} GB`;
}

/** To the cent, or below a dollar to three digits, so that no cost reads as nothing. */
export function formatDollars(dollars: number): string {
  return exactDollars(Number(dollars < 1 ? dollars.toPrecision(3) : dollars.toFixed(2)));
}

export function curlCommand(gateway: string, connection: string, token = "$PCX_TOKEN"): string {
  return `curl -H "Authorization: Bearer ${token}" ${gateway}/c/${connection}/`;
}
