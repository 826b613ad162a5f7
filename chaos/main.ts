/** `npm run chaos`. docs/chaos.md says what it does. */
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { Command, InvalidArgumentError, Option } from "commander";
import { count } from "../cli/action.ts";
import { parseDuration } from "../proto/units.ts";
import type { Plan } from "./run.ts";
import { LOSSES, type Loss } from "./schedule.ts";
import { obstacleToSealing, SEALED } from "./seal.ts";
import { SUMMARY_FD, type Summary, summaryLines } from "./summary.ts";

const RUN = fileURLToPath(new URL("./run.js", import.meta.url));

function duration(given: string): string {
  if (!parseDuration(given)) throw new InvalidArgumentError("Write a duration, such as 20min.");
  return given;
}

const summaries: Summary[] = [];

async function passes(plan: Plan): Promise<boolean> {
  const [program, ...args] = SEALED;
  const run = spawn(program, [...args, process.execPath, RUN, JSON.stringify(plan)], {
    stdio: ["inherit", "inherit", "inherit", "pipe"],
  });
  const [[code], summary] = await Promise.all([once(run, "exit"), text(run.stdio[SUMMARY_FD] as Readable)]);
  if (summary) summaries.push(JSON.parse(summary));
  return code === 0;
}

const command = new Command("npm run chaos --")
  .description("Does faults to a whole fleet under load, in namespaces with no route out, and checks pcx's promises.")
  .option("--seed <number>", "chooses the schedule (default: any)", count)
  .option("--runs <count>", "so many runs, each with the next seed", count, 1)
  .addOption(new Option("--lose <how>", "in place of a schedule, lose each process in turn").choices(LOSSES))
  .addOption(
    new Option("--soak <duration>", "run this long, and judge memory and descriptors too")
      .argParser(duration)
      .conflicts("lose"),
  )
  .parse();
const {
  seed: first = randomInt(1, 1e6),
  runs,
  lose,
  soak,
} = command.opts<{ seed?: number; runs: number; lose?: Loss; soak?: string }>();

const obstacle = obstacleToSealing();
if (obstacle) command.error(`chaos cannot run here: ${obstacle}`);

const failed: string[] = [];
for (let seed = first; seed < first + runs; seed++) {
  const flags = lose ? `--lose ${lose}` : `--seed ${seed}${soak ? ` --soak ${soak}` : ""}`;
  console.log(`npm run chaos -- ${flags}\n`);
  if (!(await passes({ seed, lose, soakMs: soak ? parseDuration(soak) : undefined }))) failed.push(flags);
  console.log();
}
if (summaries.length > 0) console.log([...summaryLines(summaries), ""].join("\n"));
console.log(`${runs - failed.length} of ${runs} passed.`);
for (const flags of failed) console.log(`To replay a failure: npm run chaos -- ${flags}`);
process.exitCode = failed.length > 0 ? 1 : 0;
