import { setTimeout as sleep } from "node:timers/promises";
import { MiB, SECOND } from "../../../proto/units.ts";
import { peakOf, requireWholeLog, startProxying } from "../gateways.ts";
import { rssBytes } from "../machine.ts";
import { offerLoad, type Uptake } from "../open-load.ts";
import { cannotJudge, judge, median, percent, printTable, spread, whole } from "../report.ts";
import type { Suite } from "../suite.ts";

const TIMES_THE_PEAK = 2;
const LEAST_SERVED = 0.8;
const QUICK_MS = 100;
const MOST_GROWTH = 1.1;
/** Long enough for the gateway to tell overload from a burst. */
const ONSET_SECONDS = 5;

interface Round extends Uptake {
  readonly peak: number;
  /** As the counting begins and ends. */
  readonly rss: readonly [number, number];
}

/** Twice the peak, from callers that do not slow down. */
export const overload: Suite = async (setting) => {
  const { up, pcx } = await startProxying(setting);
  const seconds = 2 * setting.seconds;
  await peakOf(pcx, { ...setting, seconds });

  const rssAfter = (wait: number): Promise<number> => sleep(wait * SECOND).then(() => rssBytes(up.pid));
  const rounds: Round[] = [];
  while (rounds.length < setting.rounds) {
    const peak = await peakOf(pcx, setting);
    const [uptake, ...rss] = await Promise.all([
      offerLoad({ ...pcx, perSecond: TIMES_THE_PEAK * peak, warmUpSeconds: ONSET_SECONDS, seconds }),
      rssAfter(ONSET_SECONDS),
      rssAfter(ONSET_SECONDS + seconds),
    ]);
    rounds.push({ ...uptake, peak, rss });
    // Its thousands of sockets are still being closed.
    await sleep(2 * SECOND);
  }
  requireWholeLog(setting.stage, up);

  printTable(rounds, {
    "Peak/s": ({ peak }) => whole(peak),
    "Offered/s": ({ offeredPerSecond }) => whole(offeredPerSecond),
    "Served/s": ({ served }) => whole(served.perSecond),
    "Their p99 ms": ({ served }) => whole(served.p99),
    "Refused/s": ({ refused }) => whole(refused.perSecond),
    "Their p50 and p99 ms": ({ refused }) => `${whole(refused.p50)}, ${whole(refused.p99)}`,
    Unanswered: ({ unanswered }) => whole(unanswered),
    "RSS MB": ({ rss }) => rss.map((bytes) => whole(bytes / MiB)).join(" to "),
  });
  const times = median(rounds.map(({ offeredPerSecond, peak }) => offeredPerSecond / peak));
  if (times < 0.9 * TIMES_THE_PEAK) return cannotJudge("overload", "The load could not keep its rate.");
  const shares = rounds.map(({ served, peak }) => served.perSecond / peak);
  judge(`at least ${LEAST_SERVED} of the peak still served`, spread(shares), median(shares) >= LEAST_SERVED);
  const waits = rounds.map(({ refused }) => refused.p99);
  const lost = median(rounds.map(({ unanswered, offeredPerSecond }) => unanswered / seconds / offeredPerSecond));
  const refusals = `${spread(waits)} ms, and ${percent(lost)} unanswered`;
  judge(`the rest refused, within ${QUICK_MS} ms at p99`, refusals, lost === 0 && median(waits) <= QUICK_MS);
  const growth = rounds.map(({ rss: [before, after] }) => after / before);
  judge("memory flat, within a tenth", `${spread(growth)} times`, median(growth) <= MOST_GROWTH);
};
