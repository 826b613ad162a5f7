import { table } from "../cli/output.ts";
import { seconds } from "./checks/availability.ts";
import { MEASURES, type Reading, type Trend } from "./checks/flatness.ts";
import type { Verdict } from "./checks/verdict.ts";
import type { Recovery } from "./history.ts";

const BREACHES_SHOWN = 5;

function faultRow(at: string, resumed: string, writes: string, whole: string, faults: string): string {
  return `${at.padStart(8)}  ${resumed.padStart(13)}  ${writes.padStart(14)}  ${whole.padStart(11)}  ${faults}`;
}

/** The table of faults is printed a line at a time, as the run goes. */
export const FAULT_HEADING = faultRow("AT", "CALLS RESUMED", "WRITES RESUMED", "WHOLE AGAIN", "FAULT");

export function faultLine({ at, resumedMs, writesResumedMs, wholeMs, faults }: Recovery, startedAt: number): string {
  const shown = (ms: number | undefined): string => (ms === undefined ? "-" : seconds(ms));
  return faultRow(seconds(at - startedAt), shown(resumedMs), shown(writesResumedMs), shown(wholeMs), faults);
}

/** Each measure's last reading, and its slope over the second half of the time so far. */
export function trendLines(trends: readonly Trend[]): string[] {
  const signed = (slope: number | undefined): string | undefined =>
    slope === undefined ? undefined : `${slope < 0 ? "" : "+"}${slope.toFixed(3)}`;
  return table([
    ["PROCESS", ...MEASURES.flatMap(({ title }) => [title.toUpperCase(), "A MINUTE"])],
    ...trends.map(({ name, measures }) => [
      name,
      ...measures.flatMap(({ last, perMinute }) => [last && Number(last.toFixed(1)), signed(perMinute)]),
    ]),
    ["limit", ...MEASURES.flatMap(({ limit }) => ["", signed(limit)])],
  ]);
}

export const CSV_HEADING = "at,process,pid,resident,outsideHeap,descriptors,collections,heap,malloc\n";

export function csvLine({ at, name, pid, resident, outsideHeap, descriptors, memory }: Reading): string {
  const gauged = [memory?.collections, memory?.heap, memory?.malloc];
  return `${[at, name, pid, resident, outsideHeap, descriptors, ...gauged].join()}\n`;
}

export function verdictLines(verdicts: readonly Verdict[]): string[] {
  const rows = table(
    verdicts.map(({ promise, basis, breaches }) => [breaches.length ? "FAIL" : "pass", promise, basis]),
  );
  return verdicts.flatMap(({ breaches }, index) => {
    const more = breaches.length > BREACHES_SHOWN ? [`and ${breaches.length - BREACHES_SHOWN} more`] : [];
    return [rows[index] as string, ...[...breaches.slice(0, BREACHES_SHOWN), ...more].map((line) => `        ${line}`)];
  });
}
