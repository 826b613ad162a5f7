// Loaded first into each Node process that has a relay, since Node's own clients ignore the proxy variables.
// It is a convenience, not a wall: a connection that goes round it fails.
import http, { type ClientRequestArgs } from "node:http";
import https from "node:https";
import type { Duplex } from "node:stream";
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici";
import { formatEndpoint } from "../../proto/http.ts";

type Done = (error: Error | null, socket: Duplex) => void;

const relay = new URL(process.env.PCX_GATEWAY as string);

/** Has every agent of this kind dial through a tunnel. `over` turns the tunnel into what the agent expects. */
function tunnel(agent: http.Agent, over: (dial: (options: object) => Duplex, socket: Duplex) => Duplex): void {
  const direct = agent.createConnection;
  agent.createConnection = function (options: ClientRequestArgs, done?: Done) {
    if (options.host === relay.hostname || options.socketPath || !done) return direct.call(this, options, done);
    const path = formatEndpoint({ host: options.host ?? "localhost", port: Number(options.port) });
    const fail = done as (error: Error) => void;
    http
      .request(relay, { method: "CONNECT", path, agent: false })
      .on("connect", ({ statusCode }, socket) => {
        if (statusCode === 200)
          return done(
            null,
            over((more) => direct.call(this, { ...options, ...more }) as Duplex, socket),
          );
        socket.destroy();
        fail(new Error(`pcx answered ${statusCode} to a connection to ${path}; its log says why`));
      })
      .on("error", fail)
      .end();
    return undefined;
  };
}

tunnel(http.Agent.prototype, (_, socket) => socket);
tunnel(https.Agent.prototype, (dial, socket) => dial({ socket }));
// With no tunnel for plain HTTP, the gateway logs each request's path, and its refusal can be read.
setGlobalDispatcher(new EnvHttpProxyAgent({ proxyTunnel: false }));
