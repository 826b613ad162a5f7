import { readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { type Client, createClient } from "../../../client/index.ts";
import { PcxError } from "../../../proto/failure.ts";
import { startPcx, TOKEN } from "../../pcx.ts";
import { type Caller, type CallRate, throughHost } from "../calls.ts";
import { ownCores, TOOLS } from "../machine.ts";
import { judge, median, printTable, spread, whole } from "../report.ts";
import type { Setting, Suite } from "../suite.ts";

const WORKER = fileURLToPath(new URL("../../../../bench/compare/worker", import.meta.url));
/** A module's default concurrency. */
const AT_ONCE = 8;
const MOST_TIMES_SLOWER = 1.3;
const LEAST_TIMES_FASTER = 1.6;

/** `steps` take about 20 ms. `workers` is the option's text for one thread, and for two. */
const LANGUAGES = [
  { name: "Deno", file: "module.ts", steps: 4_000_000, workers: ["workers: 0", "workers: 2"], usual: 0 },
  { name: "Python", file: "module.py", steps: 300_000, workers: ["workers=1", "workers=None"], usual: 1 },
] as const;

interface Lane {
  readonly name: string;
  readonly call: Caller;
  readonly rates: CallRate[];
}

/** Custom modules beside the same code run as a built-in is, on Node; and on two threads beside one. */
export const languages: Suite = async (setting) => {
  process.env.PATH = [TOOLS, process.env.PATH].join(delimiter);
  const config = {
    modules: { "on-node": { path: WORKER } },
    callers: { bench: { kind: "person", role: "admin", token: TOKEN } },
  };
  const core = [ownCores().at(-1), setting.core].join(",");
  const { admin } = await startPcx(setting.stage, { name: "embedded", args: ["up"], config, core });
  const client = createClient({ url: admin, token: TOKEN });
  const lane = (name: string, tool: string, input = {}): Lane => ({
    name,
    call: throughHost(admin, tool, input),
    rates: [],
  });

  const builtIn = lane("Node, as a built-in", "on-node.wait");
  const contenders = [];
  for (const { name, file, steps, workers, usual } of LANGUAGES) {
    const ids = workers.map((_, index) => `${name.toLowerCase()}-${index + 1}`);
    for (const [index, id] of ids.entries()) await install(client, file, id, workers[index] ?? "");
    contenders.push({
      name,
      waiting: lane(name, `${ids[usual]}.wait`),
      alone: lane(`${name}, one thread`, `${ids[0]}.compute`, { steps }),
      paired: lane(`${name}, two threads`, `${ids[1]}.compute`, { steps }),
    });
  }

  await race("I/O-bound", [builtIn, ...contenders.map(({ waiting }) => waiting)], setting);
  for (const { name, waiting } of contenders) {
    const slower = ratios(builtIn, waiting);
    const target = `I/O-bound calls in ${name} within ${MOST_TIMES_SLOWER} times a built-in's`;
    judge(target, spread(slower), median(slower) <= MOST_TIMES_SLOWER);
  }
  await race(
    "CPU-bound",
    contenders.flatMap(({ alone, paired }) => [alone, paired]),
    setting,
  );
  for (const { name, alone, paired } of contenders) {
    const faster = ratios(paired, alone);
    const target = `CPU-bound calls in ${name} at least ${LEAST_TIMES_FASTER} times faster on two cores`;
    judge(target, spread(faster), median(faster) >= LEAST_TIMES_FASTER);
  }
};

async function install(client: Client, file: string, id: string, workers: string): Promise<void> {
  const read = (path: string): string => readFileSync(join(WORKER, path), "utf8");
  const code = read(file)
    .replace("pcx-mesh/module", "@post-cortex/module")
    .replace('"worker"', `"${id}"`)
    .replace(/workers(: 0|=None)/, workers);
  const { approval } = await client.modules.install({
    files: { [file]: code, "proto/worker.proto": read("proto/worker.proto") },
  });
  if (!approval) throw new PcxError("internal", `${id} was installed already`);
  await client.approvals.approve(approval);
}

async function race(title: string, lanes: readonly Lane[], { rounds, seconds }: Setting): Promise<void> {
  for (const { call } of lanes) await call(AT_ONCE, 2 * seconds);
  for (let round = 0; round < rounds; round++) {
    for (const { call, rates } of round % 2 === 0 ? lanes : lanes.toReversed())
      rates.push(await call(AT_ONCE, seconds));
  }
  const typical = ({ rates }: Lane, figure: keyof CallRate): number => median(rates.map((rate) => rate[figure]));
  printTable(lanes, {
    [title]: ({ name }) => name,
    "Calls/s": (lane) => whole(typical(lane, "perSecond")),
    "p50 ms": (lane) => typical(lane, "p50").toFixed(1),
    "p99 ms": (lane) => typical(lane, "p99").toFixed(1),
  });
}

function ratios(one: Lane, other: Lane): number[] {
  return one.rates.map(({ perSecond }, round) => perSecond / (other.rates[round]?.perSecond ?? Number.NaN));
}
