import { readFileSync } from "node:fs";
import { createSecureContext } from "node:tls";
import { createClient } from "../../../client/index.ts";
import { configWith, connectionTo, HEADERS, PATH, startPcx, TOKEN } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog, throughConnection } from "../gateways.ts";
import { isolated } from "../isolated.ts";
import { judge, median, say, spread } from "../report.ts";
import { costRatios, printStandings, race, type Standing } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { tlsDriver } from "../tls-load.ts";

const MOST_TIMES_THE_CPU = 1.15;

/** Requests in intercepted tunnels, and new such tunnels, beside `/c/NAME` on a TLS listener. */
export const interception = isolated(import.meta.url);

export const inside: Suite = async (setting) => {
  const { stage, core } = setting;
  const upstream = await startUpstream(stage, { tls: true });
  const cert = upstream.ca as string;
  const config = configWith({ api: connectionTo(upstream) });
  const onTls = { ...config, tls: { gateway: { cert, key: cert.replace(/pem$/, "key") } } };
  const proxy = await startPcx(stage, { name: "intercepted", args: ["up"], config, core });
  const direct = await startPcx(stage, { name: "on-tls", args: ["up"], config: onTls, core });
  const { certificate } = await createClient({ url: proxy.admin, token: TOKEN }).ca.get();
  const secureContext = createSecureContext({ ca: [certificate, readFileSync(cert)] });
  const contenders = [
    { name: "Intercepted", pid: proxy.pid, url: upstream.url + PATH, headers: HEADERS },
    { ...throughConnection(direct, "api"), name: "/c/NAME on TLS" },
  ];

  async function compare(title: string, keepAlive: boolean): Promise<number[]> {
    const tunnel = { origin: upstream.url, proxy: proxy.gateway };
    const standings = await race(contenders, setting, tlsDriver({ secureContext, tunnel, keepAlive }));
    for (const each of [proxy, direct]) requireWholeLog(stage, each);
    say(title);
    printStandings(standings);
    return costRatios(...(standings as [Standing, Standing]));
  }

  const perRequest = await compare("Requests on kept-alive sockets:", true);
  const target = `CPU per intercepted request at most ${MOST_TIMES_THE_CPU} times that of /c/NAME on a TLS listener`;
  judge(target, spread(perRequest), median(perRequest) <= MOST_TIMES_THE_CPU);
  const perTunnel = await compare("A new tunnel or socket, with a full handshake, for each request:", false);
  say(`A new intercepted tunnel takes ${spread(perTunnel)} times the CPU of a new socket to a TLS listener.`);
};
