import { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { SECOND } from "../../../proto/units.ts";
import { configWith, connectionTo, type RunningTier, startPcx } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { throughConnection } from "../gateways.ts";
import { statusOf } from "../get.ts";
import { withWorkers } from "../machine.ts";
import { judge, median, percent, printTable, spread, whole } from "../report.ts";
import type { Suite } from "../suite.ts";

const UPSTREAM_MS = 200;
const GIVE_UP_MS = SECOND;
const PAUSE_MS = 1200;
const RATES = { cold: 250, paused: 500 };
const LEAST_SUCCEEDING = 0.95;
const MOST_SECONDS = 5;
const PROBES_A_SECOND = 4;
const STEP_MS = 100;

interface Sent {
  readonly at: number;
  readonly endedAt: number;
  readonly status: number;
}

interface Round {
  /** Infinity if it had not recovered when the load ended. */
  readonly seconds: number;
  readonly succeeded: number;
  readonly longestProbeMs: number;
}

/** Callers who keep their rate and give up after a second, before a slow TLS upstream. */
export const recovery: Suite = async ({ stage, core, rounds, seconds }) => {
  const config = configWith({ api: connectionTo(await startUpstream(stage, { tls: true, delayMs: UPSTREAM_MS })) });
  const watchMs = (MOST_SECONDS + seconds) * SECOND;
  const [cold, paused]: [Round[], Round[]] = [[], []];
  while (cold.length < rounds) {
    const up = await startPcx(stage, { name: `up-${cold.length}`, args: ["up"], config, core });
    cold.push(await watch(up, RATES.cold, watchMs, async () => 0));
    paused.push(await watch(up, RATES.paused, watchMs, () => sleep(seconds * SECOND).then(() => pause(up))));
    await up.stop();
  }
  report(`a cold start at ${RATES.cold}/s`, cold);
  report(`a pause of ${PAUSE_MS / SECOND} s at ${RATES.paused}/s`, paused);
};

function report(fault: string, rounds: readonly Round[]): void {
  printTable(rounds, {
    [`After ${fault}: seconds to recover`]: ({ seconds }) => seconds.toFixed(1),
    "Succeeded since": ({ succeeded }) => percent(succeeded),
    "Slowest /readyz, ms": ({ longestProbeMs }) => whole(longestProbeMs),
  });
  const took = rounds.map(({ seconds }) => seconds);
  const target = `${percent(LEAST_SUCCEEDING)} succeed within ${MOST_SECONDS} s of ${fault}`;
  judge(target, `${spread(took)} s`, median(took) <= MOST_SECONDS);
  const slowest = Math.max(...rounds.map(({ longestProbeMs }) => longestProbeMs));
  judge(`/readyz always answers within 1 s, through ${fault}`, `${whole(slowest)} ms at most`, slowest <= GIVE_UP_MS);
}

/** Stops the process that proxies, and gives how long it was stopped for. */
async function pause({ pid }: RunningTier): Promise<number> {
  const gateway = withWorkers(pid).at(-1) as number;
  const stoppedAt = performance.now();
  process.kill(gateway, "SIGSTOP");
  await sleep(PAUSE_MS);
  process.kill(gateway, "SIGCONT");
  return performance.now() - stoppedAt;
}

/** Loads the gateway through a fault, and for `watchMs` after it. The fault gives the length of its pause. */
async function watch(
  up: RunningTier,
  perSecond: number,
  watchMs: number,
  fault: () => Promise<number>,
): Promise<Round> {
  const { url, headers } = throughConnection(up, "api");
  const agent = new Agent({ keepAlive: true, maxFreeSockets: perSecond });
  const stop = new AbortController();
  const load = repeat(perSecond, stop.signal, () =>
    statusOf(url, { headers, agent, signal: AbortSignal.timeout(GIVE_UP_MS) }),
  );
  const probing = repeat(PROBES_A_SECOND, stop.signal, () =>
    statusOf(`${up.gateway}/readyz`, { agent: false, signal: AbortSignal.timeout(watchMs) }),
  );
  const pausedMs = await fault();
  const from = performance.now();
  await sleep(watchMs);
  stop.abort();
  const [requests, probes] = await Promise.all([load, probing]);
  agent.destroy();

  const succeededOf = (start: number, ms: number): number => {
    const sent = requests.filter(({ at }) => at >= start && at < start + ms);
    return sent.filter(({ status }) => status === 200).length / sent.length;
  };
  // Recovered is the moment from which every later second is good.
  let recoveredMs = Infinity;
  for (let ms = watchMs - SECOND; ms >= 0 && succeededOf(from + ms, SECOND) >= LEAST_SUCCEEDING; ms -= STEP_MS)
    recoveredMs = ms;
  const waitOf = ({ at, endedAt, status }: Sent): number => {
    const whilePaused = Math.max(0, Math.min(endedAt, from) - Math.max(at, from - pausedMs));
    return status === 0 ? Infinity : endedAt - at - whilePaused;
  };
  return {
    seconds: recoveredMs / SECOND,
    succeeded: succeededOf(from, watchMs),
    longestProbeMs: Math.max(...probes.map(waitOf)),
  };
}

/** Keeps its rate whatever the replies do. */
async function repeat(perSecond: number, stop: AbortSignal, send: () => Promise<number>): Promise<Sent[]> {
  const sent: Promise<Sent>[] = [];
  for (const startedAt = performance.now(); !stop.aborted; await sleep(2)) {
    const at = performance.now();
    while (sent.length <= ((at - startedAt) * perSecond) / SECOND)
      sent.push(send().then((status) => ({ at, endedAt: performance.now(), status })));
  }
  return Promise.all(sent);
}
