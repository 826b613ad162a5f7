/** The totals and the slowest times of some runs, as docs/chaos.md gives them under Results. */
import { table } from "../cli/output.ts";
import { seconds } from "./checks/availability.ts";
import { staleUses } from "./checks/rotation.ts";
import type { Outside } from "./fleet/outside.ts";
import type { History } from "./history.ts";

/** A run writes its summary to this descriptor, as JSON. */
export const SUMMARY_FD = 3;

export interface Summary {
  readonly seed: number;
  readonly totals: Record<string, number>;
  /** JSON has null for a time that never came. */
  readonly times: (readonly [what: string, ms: number | null])[];
}

export function summaryOf(seed: number, history: History, { effects, payments, vault, siem }: Outside): Summary {
  const totals = {
    "proxied requests": history.served,
    "external calls": effects.length,
    "workflow runs": history.runs.length,
    "intercepted tunnels": history.attempts.tunnels.length,
    "gRPC streams": history.attempts.streams.length,
    "confirmed payments": payments.length,
    "rotations of a key": vault.version,
    "exported refusals": siem.idsByRequest.size,
  };
  const times: Summary["times"] = [
    ...history.recoveries.flatMap(({ lost, resumedMs, writesResumedMs, repaired, wholeMs }) => [
      ...(resumedMs === undefined ? [] : [[`calls resumed without a ${lost} process`, resumedMs] as const]),
      ...(writesResumedMs === undefined
        ? []
        : [[`writes resumed without a ${lost} process`, writesResumedMs] as const]),
      ...(wholeMs === undefined ? [] : [[`whole again after ${repaired}`, wholeMs] as const]),
    ]),
    ...history.pauses.map(({ servedAgainMs }) => ["a paused gateway served again", servedAgainMs] as const),
    ["an old key was last sent", staleUses(vault, history).reduce((most, { ms }) => Math.max(most, ms), 0)],
  ];
  return { seed, totals, times };
}

export function summaryLines(summaries: readonly Summary[]): string[] {
  const totals = new Map<string, number>();
  const slowest = new Map<string, { ms: number; seed: number }>();
  for (const { seed, ...summary } of summaries) {
    for (const [what, count] of Object.entries(summary.totals)) totals.set(what, (totals.get(what) ?? 0) + count);
    for (const [what, time] of summary.times) {
      const ms = time ?? Infinity;
      if (ms > (slowest.get(what)?.ms ?? -1)) slowest.set(what, { ms, seed });
    }
  }
  const times = [...slowest].map(([what, { ms, seed }]) => [what, seconds(ms), String(seed)]).sort();
  return [
    ...table([["WORK", "IN ALL"], ...[...totals].map(([what, count]) => [what, count.toLocaleString("en")])]),
    "",
    ...table([["TIME", "SLOWEST", "SEED"], ...times]),
  ];
}
