import { setTimeout as sleep } from "node:timers/promises";
import { PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";
import { describeFailures, type Load, type Measurement, runLoad } from "../load.ts";
import { cpuSeconds, peakRssBytes } from "./machine.ts";
import { median, percent, printTable, spread, whole } from "./report.ts";
import type { Setting } from "./suite.ts";

export const CONNECTIONS = 64;
/** Work that a process puts off, such as writing its log, is its own and not the next one's. */
const SETTLE_MS = 300;

/** A process, and the request to load it with. */
export interface Contender extends Pick<Load, "url" | "headers" | "method" | "body" | "variants"> {
  readonly name: string;
  readonly pid: number;
}

type Outcome = Pick<Measurement, "seconds" | "succeeded" | "failures"> & {
  readonly latencyMs?: { readonly p50: number; readonly p99: number };
};
export type Driver = (load: Load) => Promise<Outcome>;

export interface Round {
  readonly perSecond: number;
  readonly cpuMicroseconds: number;
  readonly busy: number;
  readonly p50: number;
  readonly p99: number;
}

export interface Standing {
  readonly name: string;
  readonly rounds: readonly Round[];
  readonly peakRssBytes: number;
}

/** Loads each in turn, round after round, so that the machine's moods fall on all alike. */
export async function race(
  contenders: readonly Contender[],
  { rounds, seconds }: Setting,
  drive: Driver = runLoad,
): Promise<Standing[]> {
  for (const contender of contenders) await runRound(contender, 2 * seconds, drive);
  const lanes = contenders.map((contender) => ({ contender, rounds: [] as Round[] }));
  for (let round = 0; round < rounds; round++) {
    for (const lane of round % 2 === 0 ? lanes : lanes.toReversed())
      lane.rounds.push(await runRound(lane.contender, seconds, drive));
  }
  return lanes.map(({ contender: { name, pid }, rounds }) => ({ name, rounds, peakRssBytes: peakRssBytes(pid) }));
}

/** Requests a second of one over the other's, round by round. */
export function ratios(one: Standing, other: Standing): number[] {
  return one.rounds.map(({ perSecond }, round) => perSecond / (other.rounds[round]?.perSecond ?? Number.NaN));
}

/** CPU time per request of one over the other's, round by round. It holds even if the load kept neither busy. */
export function costRatios(one: Standing, other: Standing): number[] {
  return one.rounds.map((round, at) => round.cpuMicroseconds / (other.rounds[at]?.cpuMicroseconds ?? Number.NaN));
}

/** Medians, and how the first compares with each of the others for which `isFair`. */
export function printStandings(standings: readonly Standing[], isFair = (_: Standing): boolean => true): void {
  const [first] = standings;
  if (!first) return;
  const typical = ({ rounds }: Standing, figure: keyof Round): number => median(rounds.map((round) => round[figure]));
  printTable(standings, {
    "": ({ name }) => name,
    "Requests/s": (one) => whole(typical(one, "perSecond")),
    "CPU µs each": (one) => whole(typical(one, "cpuMicroseconds")),
    "p50 ms": (one) => typical(one, "p50").toFixed(1),
    "p99 ms": (one) => typical(one, "p99").toFixed(1),
    "Peak RSS MB": (one) => whole(one.peakRssBytes / MiB),
    Busy: (one) => percent(typical(one, "busy")),
    [`${first.name} over it`]: (one) => (one !== first && isFair(one) ? spread(ratios(first, one)) : ""),
  });
}

export async function runRound({ name, pid, ...request }: Contender, seconds: number, drive: Driver): Promise<Round> {
  const cpuBefore = cpuSeconds(pid);
  const outcome = await drive({ ...request, connections: CONNECTIONS, seconds });
  const failures = describeFailures(outcome);
  if (failures || !outcome.latencyMs)
    throw new PcxError("upstream_failed", `${name} failed under load (${failures || "no reply"}), so it has no figure`);
  await sleep(SETTLE_MS);
  const cpu = cpuSeconds(pid) - cpuBefore;
  return {
    perSecond: outcome.succeeded / outcome.seconds,
    cpuMicroseconds: (cpu * 1e6) / outcome.succeeded,
    busy: cpu / outcome.seconds,
    p50: outcome.latencyMs.p50,
    p99: outcome.latencyMs.p99,
  };
}
