import { setTimeout as sleep } from "node:timers/promises";
import { SECOND } from "../../../proto/units.ts";
import { configWith, connectionTo, startPcx } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog, throughConnection } from "../gateways.ts";
import { judge, median, printTable, spread, whole } from "../report.ts";
import { CONNECTIONS, type Contender, runRound } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const MOST_TIMES_STEADY = 1.5;
const IDLE_SECONDS = 20;
const MOMENTS = { started: "after a start", idled: `after ${IDLE_SECONDS} s idle` } as const;

/** What a request costs before V8 has compiled its path, and after V8 has had time to drop that code. */
export const warmUp: Suite = async ({ stage, core, rounds, seconds }) => {
  const drive = wrkDriver(stage);
  const config = configWith({ api: connectionTo(await startUpstream(stage, { tls: true })) });

  async function cpuAfter(pcx: Contender, loadSeconds: number, measuredSeconds: number): Promise<number> {
    await drive({ ...pcx, connections: CONNECTIONS, seconds: loadSeconds });
    return (await runRound(pcx, measuredSeconds, drive)).cpuMicroseconds;
  }

  const costs: Record<"started" | "steady" | "idled", number>[] = [];
  while (costs.length < rounds) {
    const up = await startPcx(stage, { name: `up-${costs.length}`, args: ["up"], config, core });
    const pcx = throughConnection(up, "api");
    const started = await cpuAfter(pcx, 2, 1);
    const steady = await cpuAfter(pcx, 2 * seconds, seconds);
    await sleep(IDLE_SECONDS * SECOND);
    costs.push({ started, steady, idled: await cpuAfter(pcx, 2, 1) });
    requireWholeLog(stage, up);
    await up.stop();
  }

  printTable(costs, {
    "Steady CPU µs": ({ steady }) => whole(steady),
    [`Third second ${MOMENTS.started}`]: ({ started }) => whole(started),
    [`Third second ${MOMENTS.idled}`]: ({ idled }) => whole(idled),
  });
  for (const moment of ["started", "idled"] as const) {
    const times = costs.map((cost) => cost[moment] / cost.steady);
    const target = `CPU per request in the third second ${MOMENTS[moment]} at most ${MOST_TIMES_STEADY} times the steady cost`;
    judge(target, spread(times), median(times) <= MOST_TIMES_STEADY);
  }
};
