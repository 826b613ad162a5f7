import { HEADERS, startPcx, TOKEN } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog } from "../gateways.ts";
import { isolated } from "../isolated.ts";
import { startPeers } from "../peers.ts";
import { cannotJudge, judge, median, spread } from "../report.ts";
import { costRatios, printStandings, race } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { tunnelDriver } from "../tunnel-load.ts";

const LEAST_SHARE = 0.5;

/** New CONNECT tunnels, beside Squid. */
export const tunnels = isolated(import.meta.url);

export const inside: Suite = async (setting) => {
  const { stage, core } = setting;
  const upstream = await startUpstream(stage, { tls: false });
  const bench = { token: TOKEN, hosts: [`127.0.0.1:${upstream.port}`], private: ["127.0.0.1/32"] };
  const up = await startPcx(stage, { name: "pcx", args: ["up"], config: { callers: { bench } }, core });
  const pcx = { name: up.name, pid: up.pid, url: up.gateway, headers: HEADERS };
  const peers = await startPeers(setting, upstream, ["Squid"]);
  const standings = await race([pcx, ...peers], setting, tunnelDriver(upstream));
  requireWholeLog(stage, up);
  printStandings(standings);

  const [ours, squid] = standings;
  const target = `at least ${LEAST_SHARE} times Squid's new tunnels per CPU second`;
  if (ours && squid) judge(target, spread(costRatios(squid, ours)), median(costRatios(squid, ours)) >= LEAST_SHARE);
  else cannotJudge(target, "It is not installed.");
};
