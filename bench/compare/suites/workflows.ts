import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, createClient } from "../../../client/index.ts";
import { PcxError } from "../../../proto/failure.ts";
import { MiB, SECOND } from "../../../proto/units.ts";
import { configWith, connectionTo, PATH, type RunningTier, startPcx } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { cpuSeconds, findProgram, peakRssBytes } from "../machine.ts";
import { startMesh } from "../mesh.ts";
import { cannotJudge, judge, median, say, spread, whole, wholeSpread } from "../report.ts";
import type { Setting, Suite } from "../suite.ts";

const MAX_STEP_MS = 5;
const MIN_STEPS_A_SECOND = { embedded: 2000, "on a mesh": 1000 };
/** Of one core. */
const MAX_IDLE_SHARE = 0.01;
const LONG_RUN = 500;
const SHORT_RUN = 20;
const AT_ONCE = 100;
const WAITING_RUNS = 10_000;
const IDLE_SECONDS = 10;

const READ = { tool: "memory.get", with: { key: "${{ run.id }}" } };
const FETCH = { tool: "http.request", with: { connection: "api", path: PATH } };

type Place = keyof typeof MIN_STEPS_A_SECOND;

/** What the engine adds to a step, how many steps it drives, and what a run costs while it waits. */
export const workflows: Suite = async (setting) => {
  const { stage, core } = setting;
  const config = configWith({ api: connectionTo(await startUpstream(stage, { tls: false })) });
  const hosts = new Map<Place, RunningTier>();
  hosts.set("embedded", await startPcx(stage, { name: "embedded", args: ["up"], config, core }));
  const nats = findProgram("nats-server");
  if (nats) {
    const { host, startGateway } = await startMesh(stage, nats, config, core);
    await startGateway("gateway");
    hosts.set("on a mesh", host);
  } else cannotJudge("the mesh", "nats-server is not in .tools/ or on the PATH; npm test fetches it.");

  const ownerOf = ({ name }: RunningTier): Client =>
    createClient(JSON.parse(readFileSync(join(stage.folder, name, "owner.json"), "utf8")));
  for (const [where, host] of hosts) await measureSteps(where, ownerOf(host), setting);
  await Promise.all([...hosts].map(([where, host]) => measureWaiting(where, ownerOf(host), host.pid)));
};

async function measureSteps(where: Place, client: Client, { rounds, seconds }: Setting): Promise<void> {
  await install(client, "long", chainOf(LONG_RUN, READ));
  await install(client, "reads", chainOf(SHORT_RUN, READ));
  await install(client, "fetches", chainOf(SHORT_RUN, FETCH));
  async function inRounds(work: () => Promise<number>): Promise<number[]> {
    const figures: number[] = [];
    for (let round = 0; round <= rounds; round++) figures.push(await work());
    // The first warms up.
    return figures.slice(1);
  }

  const each = await inRounds(async () => (await runOnce(client, "long")) / LONG_RUN);
  judge(
    `${where}, under ${MAX_STEP_MS} ms a sequential step, its call included`,
    `${spread(each)} ms`,
    median(each) < MAX_STEP_MS,
  );

  const reads = await inRounds(() => stepsASecond(client, "reads", seconds));
  judge(
    `${where}, ${whole(MIN_STEPS_A_SECOND[where])} steps/s over ${AT_ONCE} runs`,
    `${wholeSpread(reads)} steps/s`,
    median(reads) >= MIN_STEPS_A_SECOND[where],
  );
  say(
    `With an HTTP request in each step: ${whole(median(await inRounds(() => stepsASecond(client, "fetches", seconds))))} steps/s.`,
  );
}

async function measureWaiting(where: Place, client: Client, pid: number): Promise<void> {
  await install(client, "waits", { wait: { signal: "go", expires: "1d" } });
  const before = await idleShare(pid);
  let started = 0;
  await together(async () => {
    while (started++ < WAITING_RUNS) await client.runs.start("waits");
  });
  const after = await idleShare(pid);
  const shares = [before, after].map((share) => `${(share * 100).toFixed(1)}%`);
  judge(
    `${where}, ${whole(WAITING_RUNS)} waiting runs at no idle CPU`,
    `${shares[1]} of a core, and ${shares[0]} with none; peak RSS ${whole(peakRssBytes(pid) / MiB)} MB`,
    after - before < MAX_IDLE_SHARE,
  );
}

function chainOf(length: number, step: object): object {
  return Object.fromEntries(
    Array.from({ length }, (_, at) => [`s${at}`, { ...step, needs: at > 0 ? [`s${at - 1}`] : [] }]),
  );
}

async function install(client: Client, name: string, steps: object): Promise<void> {
  const { approval } = await client.workflows.add({ source: JSON.stringify({ name, steps }) });
  if (approval) await client.approvals.approve(approval);
}

/** How long it took by its own record, in milliseconds. */
async function runOnce(client: Client, name: string): Promise<number> {
  const { status, error, startedAt, endedAt = "" } = await client.runs.wait((await client.runs.start(name)).id);
  if (status !== "succeeded") throw new PcxError("internal", `a run of ${name} ended as ${status}: ${error?.detail}`);
  return Date.parse(endedAt) - Date.parse(startedAt);
}

/** Starting each run through the API, and reading it whole, are in the time. */
async function stepsASecond(client: Client, name: string, seconds: number): Promise<number> {
  const startedAt = performance.now();
  let steps = 0;
  await together(async () => {
    for (; performance.now() - startedAt < seconds * SECOND; steps += SHORT_RUN) await runOnce(client, name);
  });
  return (steps * SECOND) / (performance.now() - startedAt);
}

function together(work: () => Promise<void>): Promise<unknown> {
  return Promise.all(Array.from({ length: AT_ONCE }, work));
}

/** Once the garbage of the load before has been collected. */
async function idleShare(pid: number): Promise<number> {
  await sleep(IDLE_SECONDS * SECOND);
  const before = cpuSeconds(pid);
  await sleep(IDLE_SECONDS * SECOND);
  return (cpuSeconds(pid) - before) / IDLE_SECONDS;
}
