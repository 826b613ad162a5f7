import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, type Dispatcher, request } from "undici";
import { PcxError } from "../../../proto/failure.ts";
import { MiB, SECOND } from "../../../proto/units.ts";
import { HEADERS, type RunningTier, startPcx } from "../../pcx.ts";
import { requireWholeLog } from "../gateways.ts";
import { peakRssBytes } from "../machine.ts";
import { chat, startProvider } from "../provider.ts";
import { judge, median, printTable, say, spread, whole } from "../report.ts";
import { type Contender, printStandings, race } from "../rounds.ts";
import type { Setting, Suite } from "../suite.ts";

const MAX_ADDED_MS = 1;
const RELAYED = ["/messages", "/messages/count_tokens", "/responses"] as const;
const STREAMS = 2000;
const OPENED_AT_ONCE = 100;
const HOLD_MS = 10 * SECOND;
const MAX_RSS_MB = 400;

async function send(
  { name, url, headers, body }: Contender,
  dispatcher: Dispatcher,
): Promise<Dispatcher.ResponseData["body"]> {
  const reply = await request(url, { method: "POST", headers, body, dispatcher });
  if (reply.statusCode !== 200) throw new PcxError("upstream_failed", `${name} answered ${await reply.body.text()}`);
  return reply.body;
}

/** One call at a time, to each in turn, so that the machine's moods fall on all alike. */
async function medianLatencies(
  routes: readonly Contender[],
  dispatcher: Dispatcher,
  seconds: number,
): Promise<number[]> {
  const lanes = routes.map((route) => ({ route, times: [] as number[] }));
  for (const until = performance.now() + seconds * SECOND; performance.now() < until; ) {
    for (const { route, times } of lanes) {
      const startedAt = performance.now();
      await (await send(route, dispatcher)).text();
      times.push(performance.now() - startedAt);
    }
  }
  return lanes.map(({ times }) => median(times));
}

/** The first route is straight to the provider, and the second is judged. */
async function compareLatencies(
  title: string,
  routes: readonly Contender[],
  dispatcher: Dispatcher,
  { rounds, seconds }: Setting,
): Promise<void> {
  const results: number[][] = [];
  while (results.length < rounds) results.push(await medianLatencies(routes, dispatcher, seconds));
  const added = (at: number): number[] => results.map((round) => (round[at] as number) - (round[0] as number));
  say(`One call at a time, to ${title}:`);
  printTable([...routes.entries()], {
    "": ([, { name }]) => name,
    "p50 ms": ([at]) => median(results.map((round) => round[at] as number)).toFixed(2),
    "Added ms": ([at]) => (at > 0 ? spread(added(at)) : ""),
  });
  judge(`${title}: under ${MAX_ADDED_MS} ms added at p50`, `${spread(added(1))} ms`, median(added(1)) < MAX_ADDED_MS);
}

async function holdStreams(pcx: RunningTier, dispatcher: Dispatcher): Promise<void> {
  const route = chat("a stream", pcx.pid, `${pcx.gateway}/c/ai`, HEADERS, { model: "small", stream: true });
  const heardAt: number[] = [];
  async function open(): Promise<void> {
    const at = heardAt.push(0) - 1;
    (await send(route, dispatcher)).on("error", () => {}).on("data", () => (heardAt[at] = Date.now()));
  }
  while (heardAt.length < STREAMS) await Promise.all(Array.from({ length: OPENED_AT_ONCE }, open));
  await sleep(HOLD_MS);
  const flowing = heardAt.filter((at) => Date.now() - at < HOLD_MS / 4).length;
  const rssMb = peakRssBytes(pcx.pid) / MiB;
  const figure = `${whole(flowing)} flowing, ${whole(rssMb)} MB at the peak`;
  judge(`${whole(STREAMS)} open streams under ${MAX_RSS_MB} MB`, figure, flowing === STREAMS && rssMb < MAX_RSS_MB);
}

/** Model calls to a TLS provider, with a list of models, prices and a budget in force, and each call's usage logged. */
export const models: Suite = async (setting) => {
  const { stage, core } = setting;
  const provider = await startProvider(stage);
  const { url, key, ca, config } = provider;
  const pcx = await startPcx(stage, { name: "pcx", args: ["up"], config, core });
  const direct = (path?: (typeof RELAYED)[number]): Contender =>
    chat("Straight to the provider", provider.pid, url, { authorization: `Bearer ${key}` }, { model: "small" }, path);
  const routes = [
    chat("Passed through", pcx.pid, `${pcx.gateway}/c/ai`, HEADERS, { model: "small" }),
    chat("The one API", pcx.pid, `${pcx.gateway}/v1`, HEADERS, { model: "ai/small" }),
  ];
  const dispatcher = new Agent({ connect: { ca: readFileSync(ca) } });
  try {
    printStandings(await race(routes, setting), () => false);
    await compareLatencies("/chat/completions", [direct(), ...routes], dispatcher, setting);
    for (const path of RELAYED) {
      const relayed = chat("The one API, by an alias", pcx.pid, `${pcx.gateway}/v1`, HEADERS, { model: "smart" }, path);
      await compareLatencies(path, [direct(path), relayed], dispatcher, setting);
    }
    await holdStreams(pcx, dispatcher);
    requireWholeLog(stage, pcx);
  } finally {
    await dispatcher.destroy();
  }
};
