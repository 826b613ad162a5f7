/** One run, inside the namespaces that main.ts makes. Its argument is a `Plan` in JSON. */
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../proto/failure.ts";
import { shareSpentWaiting } from "./checks/processes.ts";
import { Fleet } from "./fleet/fleet.ts";
import { WITH_GAUGE } from "./fleet/programs.ts";
import { FAULT_HEADING, faultLine, verdictLines } from "./report.ts";
import { eachLost, type Loss, seededSchedule } from "./schedule.ts";
import { soak } from "./soak.ts";
import { SUMMARY_FD, summaryOf } from "./summary.ts";
import { Trial } from "./trial.ts";

export interface Plan {
  readonly seed: number;
  readonly lose?: Loss | undefined;
  readonly soakMs?: number | undefined;
}

async function play({ faults }: Trial, { seed, lose }: Plan): Promise<void> {
  const startedAt = Date.now();
  console.log(FAULT_HEADING);
  for (const episode of lose ? eachLost(lose) : seededSchedule(seed)) {
    const recoveries = await faults.play(episode);
    for (const recovery of recoveries) console.log(faultLine(recovery, startedAt));
    if (recoveries.at(-1)?.wholeMs === Infinity) break;
  }
}

async function passes(trial: Trial, plan: Plan): Promise<boolean> {
  const ofSoak = plan.soakMs ? await soak(trial, plan.seed, plan.soakMs) : await play(trial, plan);
  await trial.settle();
  const verdicts = [...(await trial.judge()), ...(await trial.end()), ...(ofSoak ?? [])];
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
const trial = await Fleet.start(plan.soakMs ? WITH_GAUGE : [])
  .then(Trial.start)
  .catch(tell);
const passed = trial && (await passes(trial, plan).catch(tell));
if (!passed)
  console.log(`\nThe harness waited for a CPU ${Math.round(100 * shareSpentWaiting())}% of the time that it had work.`);
if (trial && !passed) console.log(`\nEach process's log, and the history, are in ${saveEvidence(trial)}`);
if (trial) writeFileSync(SUMMARY_FD, JSON.stringify(summaryOf(plan.seed, trial.history, trial.fleet.outside)));
process.exit(passed ? 0 : 1);
