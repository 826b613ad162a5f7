import { PATH } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { peakOf, requireWholeLog, startProxying } from "../gateways.ts";
import { countUnserved, latencyOf, offerLoad, type Replies } from "../open-load.ts";
import { judge, median, printTable, spread, whole } from "../report.ts";
import type { Suite } from "../suite.ts";

const MAX_ADDED_MS = { p50: 1, p99: 3 };

/** What pcx adds at half of its peak. The direct calls have no TLS, so that too counts against pcx. */
export const latency: Suite = async (setting) => {
  const { stage, seconds } = setting;
  const { up, pcx } = await startProxying(setting);
  const plain = await startUpstream(stage, { tls: false });
  const straight = { url: plain.url + PATH, headers: { authorization: `Bearer ${plain.key}` } };
  // Paced load takes paths through the code that saturation does not, and V8 must compile those too.
  const firstPeak = await peakOf(pcx, { ...setting, seconds: 2 * seconds });
  await offerLoad({ ...pcx, perSecond: firstPeak / 2, seconds: 2 * seconds });

  const rounds: Record<"direct" | "proxied", Replies>[] = [];
  let unserved = 0;
  while (rounds.length < setting.rounds) {
    const pace = { perSecond: (await peakOf(pcx, setting)) / 2, warmUpSeconds: 1, seconds };
    const uptake = await offerLoad({ ...pcx, ...pace });
    unserved += countUnserved(uptake, seconds);
    rounds.push({ proxied: uptake.served, direct: await latencyOf({ ...straight, ...pace }) });
  }
  requireWholeLog(stage, up);

  printTable(["direct", "proxied"] as const, {
    "": (route) => (route === "direct" ? "Straight to the upstream" : "Through pcx"),
    "Requests/s": (route) => whole(median(rounds.map((round) => round[route].perSecond))),
    "p50 ms": (route) => spread(rounds.map((round) => round[route].p50)),
    "p99 ms": (route) => spread(rounds.map((round) => round[route].p99)),
  });
  judge("every request served at half the peak", `${whole(unserved)} were not`, unserved === 0);
  for (const at of ["p50", "p99"] as const) {
    const added = rounds.map(({ direct, proxied }) => proxied[at] - direct[at]);
    judge(`under ${MAX_ADDED_MS[at]} ms added at ${at}`, `${spread(added)} ms`, median(added) < MAX_ADDED_MS[at]);
  }
};
