import { MiB } from "../../../proto/units.ts";
import { configWith, connectionTo, startPcx } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog, throughConnection } from "../gateways.ts";
import { peakRssBytes } from "../machine.ts";
import { FASTIFY, startPeers } from "../peers.ts";
import { cannotJudge, judge, median, say, spread, whole } from "../report.ts";
import { printStandings, race, ratios } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const LEAST_LEAD = 1.5;
const MAX_RSS_MB = 200;

/** pcx beside other proxies, before the same TLS upstream. */
export const proxy: Suite = async (setting) => {
  const { stage, core } = setting;
  const upstream = await startUpstream(stage, { tls: true });
  const config = configWith({ api: connectionTo(upstream) });
  const up = await startPcx(stage, { name: "pcx", args: ["up"], config, core });
  const contenders = [throughConnection(up, "api"), ...(await startPeers(setting, upstream))];

  say("With autocannon:");
  const standings = await race(contenders, setting);
  printStandings(standings, ({ name }) => name === FASTIFY);

  const wrk = wrkDriver(stage);
  const forWrk = contenders.filter(({ name }) => name !== FASTIFY);
  if (!wrk) say("wrk is not installed, and autocannon cannot keep nginx or HAProxy busy, so they have no ratio.");
  else if (forWrk.length > 1) {
    say("With wrk:");
    printStandings(await race(forWrk, setting, wrk));
  }
  requireWholeLog(stage, up);

  const [pcx] = standings;
  const fastify = standings.find(({ name }) => name === FASTIFY);
  const target = `at least ${LEAST_LEAD} times the requests/s of ${FASTIFY}`;
  if (pcx && fastify) judge(target, spread(ratios(pcx, fastify)), median(ratios(pcx, fastify)) >= LEAST_LEAD);
  else cannotJudge(target, "Run npm ci.");
  const rssMb = peakRssBytes(up.pid) / MiB;
  judge(`under ${MAX_RSS_MB} MB`, `${whole(rssMb)} MB at the peak`, rssMb < MAX_RSS_MB);
};
