import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import { configWith, connectionTo, startPcx, TOKEN } from "../../pcx.ts";
import { makeIdentity } from "../../upstream.ts";
import { requireWholeLog } from "../gateways.ts";
import { grpcDriver } from "../grpc-load.ts";
import { NGINX_GRPC, startPeers } from "../peers.ts";
import { cannotJudge, say, spread } from "../report.ts";
import { costRatios, printStandings, race } from "../rounds.ts";
import type { Suite } from "../suite.ts";

const SERVER = fileURLToPath(new URL("../grpc-server.js", import.meta.url));
const METHOD = "/shop.Orders/Get";

/** Unary gRPC calls to a TLS upstream, beside nginx. */
export const grpc: Suite = async (setting) => {
  const { stage, core } = setting;
  const key = `sk-bench-${randomBytes(16).toString("hex")}`;
  const identity = makeIdentity(stage);
  const { port } = await stage.start([process.execPath, SERVER, key, ...identity]).announcement<{ port: number }>();
  const upstream = { port, url: `https://127.0.0.1:${port}`, key, ca: identity[0] };

  const config = configWith({ orders: { ...connectionTo(upstream), allow: [`POST ${METHOD}`] } });
  const up = await startPcx(stage, { name: "pcx", args: ["up"], config, core });
  const pcx = { name: up.name, pid: up.pid, url: up.gateway, headers: { authorization: `Bearer ${TOKEN}@orders` } };
  const proxies = [pcx, ...(await startPeers(setting, upstream, [NGINX_GRPC]))];
  const contenders = proxies.map((proxy) => ({ ...proxy, url: new URL(METHOD, proxy.url).href }));
  const standings = await race(contenders, setting, grpcDriver);
  requireWholeLog(stage, up);
  // The load cannot keep nginx busy, so only CPU time compares.
  printStandings(standings, () => false);

  const [ours, nginx] = standings;
  if (ours && nginx) say(`CPU per gRPC call, over nginx's: ${spread(costRatios(ours, nginx))}.`);
  else cannotJudge("CPU per gRPC call, over nginx's", "It is not installed.");
};
