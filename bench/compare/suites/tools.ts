import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { createClient } from "../../../client/index.ts";
import { type RunningTier, startPcx, TOKEN } from "../../pcx.ts";
import { type Caller, type CallRate, throughFunction, throughHost } from "../calls.ts";
import { findProgram } from "../machine.ts";
import { startMesh } from "../mesh.ts";
import { cannotJudge, judge, median, printTable, whole } from "../report.ts";
import { CONNECTIONS } from "../rounds.ts";
import type { Setting, Suite } from "../suite.ts";

const GREET = fileURLToPath(new URL("../../../../examples/modules/greet", import.meta.url));
const MCP_SERVER = fileURLToPath(new URL("../mcp-greeter.js", import.meta.url));
const INPUT = { name: "Ada" };
const COLD_START_TARGET_MS = 500;

/** A trivial tool in the sandbox, beside the same tool with none. */
export const tools: Suite = async (setting) => {
  const { stage, core, rounds } = setting;
  const unused = Array.from({ length: rounds }, (_, round) => `cold-${round}`);
  const modules = Object.fromEntries(["greet", ...unused].map((name) => [name, { path: GREET }]));
  const config = { modules, callers: { bench: { token: TOKEN, tools: ["*"] } } };
  const up = await startPcx(stage, { name: "embedded", args: ["up"], config, core });
  const callers = new Map([["pcx, embedded", throughHost(up.admin, "greet.greet", INPUT)]]);
  const coldMs = await coldStarts(up, unused);

  const nats = findProgram("nats-server");
  if (nats) {
    const { host, startNode } = await startMesh(stage, nats, config);
    await startNode("node", core);
    callers.set("pcx, over NATS", throughHost(host.admin, "greet.greet", INPUT));
  } else cannotJudge("calls over NATS", "nats-server is not in .tools/ or on the PATH; npm test fetches it.");

  const mcp = new Client({ name: "bench", version: "0" });
  await mcp.connect(
    new StdioClientTransport({ command: "taskset", args: ["-c", `${core}`, process.execPath, MCP_SERVER] }),
  );
  callers.set(
    "MCP SDK, stdio, no sandbox",
    throughFunction(() => mcp.callTool({ name: "greet", arguments: INPUT })),
  );
  await compare(callers, setting).finally(() => mcp.close());

  const measured = `${whole(median(coldMs))} ms (${whole(Math.min(...coldMs))} to ${whole(Math.max(...coldMs))})`;
  judge(
    `a first call, which starts the module, in under ${COLD_START_TARGET_MS} ms`,
    measured,
    median(coldMs) < COLD_START_TARGET_MS,
  );
};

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

async function compare(callers: ReadonlyMap<string, Caller>, { rounds, seconds }: Setting): Promise<void> {
  for (const call of callers.values()) await call(CONNECTIONS, 2 * seconds);
  const lanes = [...callers].flatMap(([name, call]) =>
    [1, CONNECTIONS].map((atOnce) => ({ name, call, atOnce, rates: [] as CallRate[] })),
  );
  for (let round = 0; round < rounds; round++) {
    for (const { call, atOnce, rates } of lanes) rates.push(await call(atOnce, seconds));
  }
  const typical = (rates: CallRate[], figure: keyof CallRate): number => median(rates.map((rate) => rate[figure]));
  printTable(lanes, {
    "": ({ name }) => name,
    "At once": ({ atOnce }) => String(atOnce),
    "Calls/s": ({ rates }) => whole(typical(rates, "perSecond")),
    "p50 ms": ({ rates }) => typical(rates, "p50").toFixed(2),
    "p99 ms": ({ rates }) => typical(rates, "p99").toFixed(2),
  });
}
