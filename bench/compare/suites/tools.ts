import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { createClient } from "../../../client/index.ts";
import { type RunningTier, startPcx, TOKEN } from "../../pcx.ts";
import { type Caller, type CallRate, throughHost } from "../calls.ts";
import { findProgram, ownCores, pin } from "../machine.ts";
import { startMcpOnHttp, startMcpOnStdio } from "../mcp-peers.ts";
import { startMesh } from "../mesh.ts";
import { cannotJudge, judge, median, printTable, spread, whole, wholeSpread } from "../report.ts";
import { CONNECTIONS } from "../rounds.ts";
import type { Setting, Suite } from "../suite.ts";

const GREET = fileURLToPath(new URL("../../../../examples/modules/greet", import.meta.url));
const INPUT = { name: "Ada" };
const COLD_START_TARGET_MS = 500;
const MIN_CALLS_A_SECOND = 5000;
/** In turns. V8 compiles this path for tens of thousands of calls. */
const WARM_UP = 4;

interface Lane {
  readonly name: string;
  readonly cores: readonly number[];
  readonly call: Caller;
  /** Of a process that is moved to `cores` for each turn. */
  readonly pid?: number;
  /** With many calls open, and with one. */
  readonly rates: CallRate[];
  readonly alone: CallRate[];
}

/** A trivial tool in the sandbox, beside the same tool with none. */
export const tools: Suite = async (setting) => {
  const { stage, core, rounds } = setting;
  const unused = Array.from({ length: rounds }, (_, round) => `cold-${round}`);
  const modules = Object.fromEntries(["greet", ...unused].map((name) => [name, { path: GREET }]));
  const config = { modules, callers: { bench: { token: TOKEN, tools: ["*"] } } };
  const up = await startPcx(stage, { name: "embedded", args: ["up"], config, core });
  const coldMs = await coldStarts(up, unused);

  const embedded = { call: throughHost(up.admin, "greet.greet", INPUT), pid: up.pid };
  const onHttp = await startMcpOnHttp(stage, INPUT);
  const pairOn = (...cores: number[]): [Lane, Lane] => [
    laneOf("pcx, embedded", cores, embedded),
    laneOf("MCP SDK, HTTP, no sandbox", cores, onHttp),
  ];
  // On a machine of two cores, the second is also the load's.
  const [onOne, onTwo] = [pairOn(core), pairOn(core, ...ownCores().slice(-1))];
  const lanes = [...onTwo, ...onOne];

  const nats = findProgram("nats-server");
  if (nats) {
    const { host, startNode } = await startMesh(stage, nats, config);
    await startNode("node", core);
    lanes.push(laneOf("pcx, over NATS", [core], { call: throughHost(host.admin, "greet.greet", INPUT) }));
  } else cannotJudge("calls over NATS", "nats-server is not in .tools/ or on the PATH; npm test fetches it.");
  const onStdio = await startMcpOnStdio(core, INPUT);
  lanes.push(laneOf("MCP SDK, stdio, no sandbox", [core], onStdio));
  await compare(lanes, setting).finally(onStdio.close);

  const rates = onTwo[0].rates.map(({ perSecond }) => perSecond);
  const target = `${whole(MIN_CALLS_A_SECOND)} sandboxed calls/s, embedded, ${CONNECTIONS} at once, on two cores`;
  judge(target, wholeSpread(rates), median(rates) >= MIN_CALLS_A_SECOND);
  judgeAgainstPeer("two cores", ...onTwo);
  judgeAgainstPeer("one core", ...onOne);
  const first = `a first call, which starts the module, in under ${COLD_START_TARGET_MS} ms`;
  judge(first, `${wholeSpread(coldMs)} ms`, median(coldMs) < COLD_START_TARGET_MS);
};

function laneOf(name: string, cores: readonly number[], { call, pid }: Pick<Lane, "call" | "pid">): Lane {
  return { name, cores, call, pid, rates: [], alone: [] };
}

function judgeAgainstPeer(cores: string, pcx: Lane, peer: Lane): void {
  const ratios = pcx.rates.map(({ perSecond }, round) => perSecond / (peer.rates[round]?.perSecond ?? Number.NaN));
  judge(`no slower than the MCP SDK over HTTP, each on ${cores}`, `${spread(ratios)} times`, median(ratios) >= 1);
}

async function coldStarts({ admin }: RunningTier, unused: readonly string[]): Promise<number[]> {
  const { call } = createClient({ url: admin, token: TOKEN }).tools;
  // This one also waits for the node's self-test, which is no part of a module's start.
  await call("greet.greet", INPUT);
  const times: number[] = [];
  for (const module of unused) {
    await sleep(100);
    const startedAt = performance.now();
    await call(`${module}.greet`, INPUT);
    times.push(performance.now() - startedAt);
  }
  return times;
}

async function compare(lanes: readonly Lane[], { rounds, seconds }: Setting): Promise<void> {
  const isFirstOfItsProcess = (lane: Lane): boolean => lanes.find(({ call }) => call === lane.call) === lane;
  for (const { cores, call, pid } of lanes.filter(isFirstOfItsProcess)) {
    if (pid) pin(pid, cores);
    await call(CONNECTIONS, WARM_UP * seconds);
  }
  for (let round = 0; round < rounds; round++) {
    for (const { cores, call, pid, rates, alone } of round % 2 === 0 ? lanes : lanes.toReversed()) {
      if (pid) pin(pid, cores);
      rates.push(await call(CONNECTIONS, seconds));
      alone.push(await call(1, 1));
    }
  }
  const typical = (rates: CallRate[], figure: keyof CallRate): number => median(rates.map((rate) => rate[figure]));
  printTable(lanes, {
    "": ({ name }) => name,
    Cores: ({ cores }) => String(cores.length),
    [`Calls/s, ${CONNECTIONS} at once`]: ({ rates }) => wholeSpread(rates.map(({ perSecond }) => perSecond)),
    "p50 ms": ({ rates }) => typical(rates, "p50").toFixed(1),
    "p99 ms": ({ rates }) => typical(rates, "p99").toFixed(1),
    "p50 ms, one at a time": ({ alone }) => typical(alone, "p50").toFixed(2),
  });
}
