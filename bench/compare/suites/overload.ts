import { setTimeout as sleep } from "node:timers/promises";
import { MiB, SECOND } from "../../../proto/units.ts";
import { type Proxying, peakOf, requireWholeLog, startProxying } from "../gateways.ts";
import { rssBytes } from "../machine.ts";
import { offerLoad, type Uptake } from "../open-load.ts";
import { cannotJudge, judge, median, printTable, spread, whole } from "../report.ts";
import type { Setting, Suite } from "../suite.ts";

const LOADS = [
  { times: 1.5, leastServed: 0.8 },
  { times: 2, leastServed: 0.6 },
];
const ANSWERED_WITHIN_MS = SECOND;
const MOST_GROWTH = 1.1;
/** Long enough for the gateway to tell overload from a burst. */
const ONSET_SECONDS = 5;

interface Round extends Uptake {
  readonly peak: number;
  /** As the counting begins and ends. */
  readonly rss: readonly [number, number];
}

/** More than the peak, from callers that do not slow down. */
export const overload: Suite = async (setting) => {
  const proxying = await startProxying(setting);
  await peakOf(proxying.pcx, { ...setting, seconds: 2 * setting.seconds });
  for (const { times, leastServed } of LOADS) {
    const rounds: Round[] = [];
    while (rounds.length < setting.rounds) rounds.push(await measure(proxying, times, setting));
    requireWholeLog(setting.stage, proxying.up);
    report(rounds, times, leastServed);
  }
};

async function measure({ up, pcx }: Proxying, times: number, setting: Setting): Promise<Round> {
  const seconds = 2 * setting.seconds;
  const rssAfter = (wait: number): Promise<number> => sleep(wait * SECOND).then(() => rssBytes(up.pid));
  const peak = await peakOf(pcx, setting);
  const [uptake, ...rss] = await Promise.all([
    offerLoad({ ...pcx, perSecond: times * peak, warmUpSeconds: ONSET_SECONDS, seconds }),
    rssAfter(ONSET_SECONDS),
    rssAfter(ONSET_SECONDS + seconds),
  ]);
  // Its thousands of sockets are still being closed.
  await sleep(2 * SECOND);
  return { ...uptake, peak, rss };
}

function report(rounds: readonly Round[], times: number, leastServed: number): void {
  printTable(rounds, {
    "Peak/s": ({ peak }) => whole(peak),
    "Offered/s": ({ offeredPerSecond }) => whole(offeredPerSecond),
    "Served/s": ({ served }) => whole(served.perSecond),
    "Their p99 ms": ({ served }) => whole(served.p99),
    "Refused/s": ({ refused }) => whole(refused.perSecond),
    "Their p50 and p99 ms": ({ refused }) => `${whole(refused.p50)}, ${whole(refused.p99)}`,
    "Slowest ms": ({ slowestMs }) => whole(slowestMs),
    Unanswered: ({ unanswered }) => whole(unanswered),
    "RSS MB": ({ rss }) => rss.map((bytes) => whole(bytes / MiB)).join(" to "),
  });
  const at = `at ${times} times the peak`;
  if (median(rounds.map(({ offeredPerSecond, peak }) => offeredPerSecond / peak)) < 0.9 * times) {
    cannotJudge(`overload ${at}`, "The load could not keep its rate.");
    return;
  }
  const shares = rounds.map(({ served, peak }) => served.perSecond / peak);
  judge(`${at}, at least ${leastServed} of it still served`, spread(shares), median(shares) >= leastServed);
  const slowest = Math.max(...rounds.map(({ slowestMs }) => slowestMs));
  const lost = rounds.reduce((sum, { unanswered }) => sum + unanswered, 0);
  const answers = `${whole(slowest)} ms at most, and ${whole(lost)} unanswered`;
  judge(`${at}, every request answered within 1 s`, answers, lost === 0 && slowest <= ANSWERED_WITHIN_MS);
  const growth = rounds.map(({ rss: [before, after] }) => after / before);
  judge(`${at}, memory flat, within a tenth`, `${spread(growth)} times`, median(growth) <= MOST_GROWTH);
}
