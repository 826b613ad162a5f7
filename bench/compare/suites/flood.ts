import { randomBytes } from "node:crypto";
import { PcxError } from "../../../proto/failure.ts";
import { connectionTo, startPcx, TOKEN } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { peakOf, requireWholeLog, throughConnection } from "../gateways.ts";
import { latencyOf, type Replies } from "../open-load.ts";
import { judge, median, printTable, spread, whole } from "../report.ts";
import { CONNECTIONS } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const MOST_TIMES = 2;
const SHARE_OF_PEAK = 0.25;
const WARM_UP_SECONDS = 1;

type Round = Replies & { readonly refusalsPerSecond: number };

/** One caller's latency, alone and while another asks for what it may not have, as fast as it is answered. */
export const flood: Suite = async (setting) => {
  const { stage, core, seconds } = setting;
  const [intruder, unknown] = [randomBytes(24).toString("hex"), randomBytes(24).toString("hex")];
  const config = {
    connections: { api: connectionTo(await startUpstream(stage, { tls: true })) },
    callers: { bench: { token: TOKEN, connections: ["api"] }, intruder: { token: intruder } },
  };
  const up = await startPcx(stage, { name: "pcx", args: ["up"], config, core });
  const pcx = throughConnection(up, "api");
  const wrk = wrkDriver(stage);
  const perSecond = (await peakOf(pcx, { ...setting, seconds: 2 * seconds })) * SHARE_OF_PEAK;

  async function refusalsPerSecond(token: string): Promise<number> {
    const headers = { authorization: `Bearer ${token}` };
    const outcome = await wrk({ url: pcx.url, headers, connections: CONNECTIONS, seconds: WARM_UP_SECONDS + seconds });
    if (outcome.failures.error === outcome.succeeded) return outcome.succeeded / outcome.seconds;
    throw new PcxError("upstream_failed", "not every request of the flood was refused, so it has no figure");
  }

  async function beside(token: string | undefined): Promise<Round> {
    const [replies, refusals] = await Promise.all([
      latencyOf({ ...pcx, perSecond, warmUpSeconds: WARM_UP_SECONDS, seconds }),
      token ? refusalsPerSecond(token) : 0,
    ]);
    return { ...replies, refusalsPerSecond: refusals };
  }

  const alone = { name: "no flood", token: undefined, rounds: [] as Round[] };
  const floods = [
    { name: "a flood of 403s", token: intruder, rounds: [] as Round[] },
    { name: "a flood of 401s", token: unknown, rounds: [] as Round[] },
  ];
  for (const { token } of floods) await beside(token);
  for (let round = 0; round < setting.rounds; round++) {
    for (const { token, rounds } of [alone, ...floods]) rounds.push(await beside(token));
  }
  requireWholeLog(stage, up);

  printTable([alone, ...floods], {
    [`${whole(perSecond)} requests/s, beside`]: ({ name }) => name,
    "Refusals/s": ({ rounds }) => whole(median(rounds.map((round) => round.refusalsPerSecond))),
    "p50 ms": ({ rounds }) => spread(rounds.map(({ p50 }) => p50)),
    "p99 ms": ({ rounds }) => spread(rounds.map(({ p99 }) => p99)),
  });
  for (const { name, rounds } of floods) {
    const times = rounds.map(({ p99 }, at) => p99 / (alone.rounds[at] as Round).p99);
    judge(`another caller's p99 at most doubles in ${name}`, `${spread(times)} times`, median(times) <= MOST_TIMES);
  }
};
