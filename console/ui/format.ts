import { GiB, HOUR, KiB, MINUTE, MiB, SECOND } from "../../proto/units.ts";

const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export function formatCount(count: number): string {
  return count < 10_000 ? count.toLocaleString("en", { maximumFractionDigits: count < 10 ? 2 : 0 }) : compact(count);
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

export function formatDollars(dollars: number): string {
  const maximumFractionDigits = dollars < 0.1 ? 4 : 2;
  return dollars.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits });
}

export function curlCommand(gateway: string, connection: string, token = "$PCX_TOKEN"): string {
  return `curl -H "Authorization: Bearer ${token}" ${gateway}/c/${connection}/`;
}
