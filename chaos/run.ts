/** One run, inside the namespaces that main.ts makes. Its argument is a `Plan` in JSON. */
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../proto/failure.ts";
import { MINUTE, SECOND } from "../proto/units.ts";
import { type Readings, stayedFlat, takeReadings, trendsOf } from "./checks/flatness.ts";
import { Fleet } from "./fleet/fleet.ts";
import { WITHOUT_GARBAGE } from "./fleet/programs.ts";
import { FAULT_HEADING, faultLine, trendLines, verdictLines } from "./report.ts";
import { type Episode, eachLost, type Loss, seededSchedule, soakSchedule } from "./schedule.ts";
import { SUMMARY_FD, summaryOf } from "./summary.ts";
import { Trial } from "./trial.ts";

const READ_EVERY_MS = 2 * SECOND;
/** At the usual light load, V8 would still be compiling for the whole of a soak. */
const WARM_UP_MS = 2 * MINUTE;

export interface Plan {
  readonly seed: number;
  readonly lose?: Loss | undefined;
  readonly soakMs?: number | undefined;
}

function scheduleOf({ seed, lose, soakMs }: Plan): Iterable<Episode> {
  if (lose) return eachLost(lose);
  return soakMs ? soakSchedule(seed) : seededSchedule(seed);
}

async function passes(trial: Trial, plan: Plan): Promise<boolean> {
  if (plan.soakMs) await trial.workload.rush(WARM_UP_MS);
  const startedAt = Date.now();
  const readings: Readings = new Map();
  const reader = plan.soakMs && setInterval(() => takeReadings(trial.fleet, readings), READ_EVERY_MS);
  console.log(FAULT_HEADING);
  for (const episode of scheduleOf(plan)) {
    if (Date.now() - startedAt > (plan.soakMs ?? Infinity)) break;
    const recoveries = await trial.faults.play(episode);
    for (const recovery of recoveries) console.log(faultLine(recovery, startedAt));
    if (recoveries.at(-1)?.wholeMs === Infinity) break;
  }
  clearInterval(reader);
  if (plan.soakMs) console.log(["", ...trendLines(trendsOf(readings))].join("\n"));

  await trial.settle();
  const verdicts = [...(await trial.judge()), ...(await trial.end()), ...(plan.soakMs ? [stayedFlat(readings)] : [])];
  console.log(["", ...verdictLines(verdicts)].join("\n"));
  return verdicts.every(({ breaches }) => breaches.length === 0);
}

function saveEvidence({ fleet, history }: Trial): string {
  const folder = mkdtempSync(join(tmpdir(), "pcx-chaos-"));
  for (const { name, output } of Object.values(fleet.machines)) writeFileSync(join(folder, `${name}.log`), output);
  writeFileSync(
    join(folder, "history.json"),
    JSON.stringify({ ...history, effects: fleet.outside.effects, vault: fleet.outside.vault }),
  );
  return folder;
}

function tell(error: unknown): undefined {
  console.log(`FAIL  the run broke off: ${messageOf(error)}`);
}

const plan: Plan = JSON.parse(process.argv[2] as string);
const trial = await Fleet.start(plan.soakMs ? WITHOUT_GARBAGE : [])
  .then(Trial.start)
  .catch(tell);
const passed = trial && (await passes(trial, plan).catch(tell));
if (trial && !passed) console.log(`\nEach process's log, and the history, are in ${saveEvidence(trial)}`);
if (trial) writeFileSync(SUMMARY_FD, JSON.stringify(summaryOf(plan.seed, trial.history, trial.fleet.outside)));
process.exit(passed ? 0 : 1);
