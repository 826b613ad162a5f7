import { runLoad } from "../../load.ts";
import { configWith, connectionTo, type RunningTier, startPcx } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog, throughConnection } from "../gateways.ts";
import { findProgram } from "../machine.ts";
import { startMesh } from "../mesh.ts";
import { cannotJudge, judge, median, say, spread, whole } from "../report.ts";
import { CONNECTIONS, printStandings, race, ratios } from "../rounds.ts";
import type { Setting, Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const TOLERANCE = 0.1;
const FLEET_RATE = 1000;
/** Long enough for the burst that a rate allows to be spent. */
const BURST_SECONDS = 2;

/** What a mesh costs a gateway, and whether a limit holds across two. */
export const mesh: Suite = async (setting) => {
  const { stage, core } = setting;
  const nats = findProgram("nats-server");
  if (!nats) return cannotJudge("the mesh", "nats-server is not in .tools/ or on the PATH; npm test fetches it.");
  const api = connectionTo(await startUpstream(stage, { tls: true }));
  const config = configWith({ api, limited: { ...api, limits: { rate: `${FLEET_RATE}/s` } } });
  const { host, startGateway } = await startMesh(stage, nats, config);
  const first = await startGateway("mesh", core);
  const up = await startPcx(stage, { name: "embedded", args: ["up"], config, core });

  const contenders = [throughConnection(first, "api"), throughConnection(up, "api")];
  const standings = await race(contenders, setting, wrkDriver(stage));
  printStandings(standings);
  for (const tier of [host, up]) requireWholeLog(stage, tier);
  const [inMesh, embedded] = standings;
  const share = inMesh && embedded ? ratios(inMesh, embedded) : [];
  judge("a gateway in a mesh within 10% of an embedded one", spread(share), median(share) >= 1 - TOLERANCE);

  const second = await startGateway("second", core);
  say(`Two gateways share a rate of ${whole(FLEET_RATE)}/s, and callers send all that they can.`);
  await judgeRate("even load", [first, second], setting);
  await judgeRate("one-sided load", [second], setting);
};

async function judgeRate(kind: string, gateways: RunningTier[], { rounds, seconds }: Setting): Promise<void> {
  const load = { connections: CONNECTIONS, warmUpSeconds: BURST_SECONDS, seconds: rounds * seconds };
  const measured = await Promise.all(
    gateways.map((gateway) => runLoad({ ...throughConnection(gateway, "limited"), ...load })),
  );
  const passed = measured.map(({ perSecond }) => perSecond);
  const total = passed.reduce((sum, some) => sum + some);
  const held = Math.abs(total / FLEET_RATE - 1) <= TOLERANCE;
  judge(`the rate held within 10% under ${kind}`, `${passed.map(whole).join(" + ")} requests/s`, held);
}
