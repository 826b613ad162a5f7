import { peakOf, startProxying } from "../gateways.ts";
import { withWorkers } from "../machine.ts";
import { PERF_OPTIONS, sampleParts } from "../perf.ts";
import { percent, printTable } from "../report.ts";
import { runRound } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

/** Where the time of a request in the `proxy` suite goes. It has no target. */
export const profile: Suite = async (setting) => {
  const { stage } = setting;
  const seconds = setting.rounds * setting.seconds;
  const { up, pcx } = await startProxying(setting, PERF_OPTIONS);
  await peakOf(pcx, { ...setting, seconds });
  const [{ cpuMicroseconds }, samples] = await Promise.all([
    runRound(pcx, seconds, wrkDriver(stage)),
    sampleParts(stage, withWorkers(up.pid).at(-1) as number, seconds),
  ]);

  const parts = [...samples].sort(([, a], [, b]) => b - a);
  const total = parts.reduce((sum, [, count]) => sum + count, 0);
  printTable([...parts, ["All", total] as const], {
    "": ([part]) => part,
    Share: ([, count]) => percent(count / total),
    "CPU µs": ([, count]) => ((count / total) * cpuMicroseconds).toFixed(1),
  });
};
