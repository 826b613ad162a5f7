/** A long run, in which each process's memory and descriptors are watched. */
import { appendFileSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../proto/failure.ts";
import { MINUTE, SECOND } from "../proto/units.ts";
import { type Reading, stayedFlat, takeReadings, trendsOf } from "./checks/flatness.ts";
import { type Verdict, verdict } from "./checks/verdict.ts";
import { CSV_HEADING, csvLine, FAULT_HEADING, faultLine, trendLines, verdictLines } from "./report.ts";
import { soakSchedule } from "./schedule.ts";
import type { Trial } from "./trial.ts";

const READ_EVERY_MS = 2 * SECOND;
const SHOW_EVERY_MS = 5 * MINUTE;
/** At the usual light load, V8 would still be compiling for the whole of a soak. */
const WARM_UP_MS = 2 * MINUTE;

/** Nothing that fails ends it early, since its readings take long to get. */
async function playFaults({ faults }: Trial, seed: number, ms: number): Promise<Verdict> {
  const startedAt = Date.now();
  const failures: string[] = [];
  let played = 0;
  console.log(FAULT_HEADING);
  for (const episode of soakSchedule(seed)) {
    if (Date.now() - startedAt > ms) break;
    try {
      for (const recovery of await faults.play(episode)) console.log(faultLine(recovery, startedAt));
      played++;
    } catch (error) {
      failures.push(messageOf(error));
    }
  }
  return verdict("each episode of the soak was played", { episodes: played }, failures);
}

export async function soak(trial: Trial, seed: number, ms: number): Promise<Verdict[]> {
  const file = join(mkdtempSync(join(tmpdir(), "pcx-soak-")), "readings.csv");
  appendFileSync(file, CSV_HEADING);
  console.log(`Warming up for ${WARM_UP_MS / MINUTE} minutes. The readings go to ${file}\n`);
  await trial.workload.rush(WARM_UP_MS);

  const readings: Reading[] = [];
  const read = (): void => {
    const taken = takeReadings(trial.fleet);
    readings.push(...taken);
    appendFileSync(file, taken.map(csvLine).join(""));
  };
  const show = (): void => console.log(["", ...trendLines(trendsOf(readings)), ""].join("\n"));
  const timers = [setInterval(read, READ_EVERY_MS), setInterval(show, SHOW_EVERY_MS)];
  const played = await playFaults(trial, seed, ms);
  for (const timer of timers) clearInterval(timer);

  // At once, since the other checks may break off.
  const flat = stayedFlat(readings);
  show();
  console.log(verdictLines([flat]).join("\n"));
  return [played, flat];
}
