import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createClient } from "../../../client/index.ts";
import { messageOf } from "../../../proto/failure.ts";
import { MiB } from "../../../proto/units.ts";
import { startPcx, TOKEN, writeConfig } from "../../pcx.ts";
import { cpuMsByThread, peakBytesByProcess, peakRssBytes } from "../machine.ts";
import { cannotJudge, judge, printTable, whole } from "../report.ts";
import type { Input, Subject } from "../sizes/input.ts";
import { type Servers, startServers } from "../sizes/servers.ts";
import { TOOLS } from "../sizes/tools.ts";
import { TRAFFIC } from "../sizes/traffic.ts";
import { WORKFLOWS } from "../sizes/workflows.ts";
import type { Setting, Suite } from "../suite.ts";

export const FACTOR = 10;
/** Cost that grows with the square of the job would be a hundredfold. */
const MAX_GROWTH = 2 * FACTOR;
/** Memory grows in steps, so less than this says nothing about the job. */
const LEAST_ADDED_MB = 5;
/** The cheapest counts. The usual size comes first, and so also warms the code up. */
const ROUNDS = { usual: 4, large: 2 };

interface Cost {
  readonly cpuMs: number;
  /** The peak so far, less that of a pcx that has just started. */
  readonly addedMb: number;
}

interface Row {
  readonly input: Input;
  readonly usual: Cost;
  readonly large: Cost;
}

/** Each main input at a usual size and at ten times that, through a `pcx up` of its own. */
export const sizes: Suite = (setting) => compareSizes(setting, [...TRAFFIC, ...WORKFLOWS, ...TOOLS]);

export async function compareSizes(setting: Setting, inputs: readonly Input[]): Promise<void> {
  const servers = await startServers(setting.stage);
  const rows: Row[] = [];
  for (const [at, input] of inputs.entries()) {
    await measure(setting, servers, `up-${at}`, input).then(
      (row) => rows.push(row),
      (error) => cannotJudge(input.title, messageOf(error)),
    );
  }
  servers.close();

  printTable(rows, {
    Input: ({ input }) => input.title,
    "Usual size": ({ input }) => `${whole(input.usual)} ${input.unit}`,
    "CPU, ms": ({ usual }) => whole(usual.cpuMs),
    "CPU, ×10": ({ large }) => whole(large.cpuMs),
    "Memory, MB": ({ usual }) => whole(usual.addedMb),
    "Memory, ×10": ({ large }) => whole(large.addedMb),
  });
  judgeGrowth("CPU time", rows, ({ usual, large }) => large.cpuMs / usual.cpuMs);
  judgeGrowth("memory", rows, ({ usual, large }) => large.addedMb / Math.max(usual.addedMb, LEAST_ADDED_MB));
}

function judgeGrowth(what: string, rows: readonly Row[], growthOf: (row: Row) => number): void {
  const [worst] = rows.toSorted((a, b) => growthOf(b) - growthOf(a));
  if (!worst) return;
  judge(
    `ten times the job takes at most ${MAX_GROWTH} times the ${what}`,
    `${growthOf(worst).toFixed(1)} times at worst (${worst.input.title})`,
    growthOf(worst) <= MAX_GROWTH,
  );
}

async function measure({ stage, core }: Setting, servers: Servers, name: string, input: Input): Promise<Row> {
  const config = {
    ...input.settings,
    connections: servers.connections,
    callers: { bench: { token: TOKEN, connections: ["*"] } },
    agents: { talker: { model: "ai/small" } },
  };
  const { pid, gateway, stop } = await startPcx(stage, { name, args: ["up"], config, core });
  const owner = createClient(JSON.parse(readFileSync(join(stage.folder, name, "owner.json"), "utf8")));
  const subject: Subject = { stage, servers, owner, gateway, edit: (edited) => writeConfig(stage, name, edited) };
  const startBytes = peakRssBytes(pid);

  async function costAt(size: number, rounds: number): Promise<Cost> {
    const job = await input.prepare(subject, size);
    const spent: number[] = [];
    for (let round = 0; round < rounds; round++) {
      const before = cpuMsByThread(pid);
      await job(round);
      spent.push(sum([...cpuMsByThread(pid)].map(([thread, ms]) => ms - (before.get(thread) ?? 0))));
    }
    return { cpuMs: Math.min(...spent), addedMb: (sum(peakBytesByProcess(pid)) - startBytes) / MiB };
  }

  try {
    return {
      input,
      usual: await costAt(input.usual, ROUNDS.usual),
      large: await costAt(input.usual * FACTOR, ROUNDS.large),
    };
  } finally {
    await stop();
  }
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
