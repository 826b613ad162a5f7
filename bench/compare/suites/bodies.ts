import { PATH } from "../../pcx.ts";
import { LARGE_PATH } from "../../upstream.ts";
import { requireWholeLog, startProxying } from "../gateways.ts";
import { startPeers } from "../peers.ts";
import { cannotJudge, judge, median, spread } from "../report.ts";
import { costRatios, printStandings, race } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const LEAST_SHARE = 0.6;

/** Replies of 1 MB, which pcx scans for the key. A request a second is a megabyte a second. */
export const bodies: Suite = async (setting) => {
  const { upstream, up, pcx } = await startProxying(setting);
  const contenders = [pcx, ...(await startPeers(setting, upstream, ["nginx"]))];
  const large = contenders.map((contender) => ({ ...contender, url: contender.url.replace(PATH, LARGE_PATH) }));
  const standings = await race(large, setting, wrkDriver(setting.stage));
  requireWholeLog(setting.stage, up);
  printStandings(standings);

  const [ours, nginx] = standings;
  const target = `at least ${LEAST_SHARE} times nginx's bytes per CPU second`;
  if (ours && nginx) judge(target, spread(costRatios(nginx, ours)), median(costRatios(nginx, ours)) >= LEAST_SHARE);
  else cannotJudge(target, "It is not installed.");
};
