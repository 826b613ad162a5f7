/** The waits of 10 to 30 s, by the real clock. They all begin together, so the file takes as long as the longest. */
import { once } from "node:events";
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectTls } from "node:tls";
import { describe, expect, test, vi } from "vitest";
import { SECOND } from "../proto/units.ts";
import { metricAt } from "../testkit/fleet.ts";
import { basic, until } from "../testkit/gateway.ts";
import { makeKey, signJwt } from "../testkit/issuer.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { startPcx, TOKEN } from "../testkit/pcx.ts";
import { startSessionServer } from "../testkit/remote-mcp.ts";
import { startUpstream } from "../testkit/upstream.ts";

const MARGIN_MS = 2 * SECOND;
const PATIENCE = { timeout: 45 * SECOND, interval: 250 };
const key = makeKey();

/** A pcx whose every peer takes this much longer than it may. Gives what has come of each wait so far. */
async function startWaits(extraMs: number) {
  const delay = (seconds: number) => sleep(seconds * SECOND + extraMs, undefined, { ref: false });
  function slowServer(seconds: number, replyOf = (_url: string) => ({})) {
    return startUpstream(async (asked, response) => {
      asked.resume();
      await delay(seconds);
      response.writeHead(200, { "content-type": "application/json" });
      response.end(JSON.stringify(replyOf(`http://${asked.headers.host}`)));
    });
  }
  async function slowMcp(method: string) {
    const server = await startSessionServer();
    for (const tool of Object.keys(server.tools)) if (tool !== "count") delete server.tools[tool];
    server.before = (_request, _response, body) => body.includes(`"${method}"`) && delay(20);
    return server.connection;
  }

  const api = await startUpstream((_, response) => response.writeHead(404).end());
  const issuer = await slowServer(10, () => ({ keys: [key.jwk] }));
  const authority = await slowServer(10, (url) => ({
    ...{ issuer: url, authorization_endpoint: `${url}/auth`, token_endpoint: `${url}/token` },
    response_types_supported: ["code"],
  }));
  const pcx = await startPcx({
    connections: {
      api: { ...api.connection, confirm: ["POST /**"] },
      secure: { ...api.connection, url: api.url.replace("http", "https") },
      login: { ...api.connection, auth: { type: "oauth2", issuer: authority.url, clientId: "pcx" } },
      vault: (await slowServer(10, () => ({ data: { key: "sk-0123456789abcdef" } }))).connection,
      managed: { ...api.connection, auth: { type: "bearer", token: { vault: "vault", path: "kv/api", field: "key" } } },
      greeting: await slowMcp("initialize"),
      listing: await slowMcp("tools/list"),
      chat: (await slowServer(20)).connection,
      collector: (await slowServer(30)).connection,
    },
    modules: { greeting: { mcp: { connection: "greeting" } }, listing: { mcp: { connection: "listing" } } },
    issuers: { cluster: { ...issuer.connection, audience: "pcx", jwks: issuer.url } },
    notify: [{ on: "approval.requested", connection: "chat" }],
    exports: { siem: { connection: "collector", logs: ["audit"] } },
    callers: {
      ci: { token: TOKEN, connections: ["api", "secure", "managed"] },
      pod: { identities: [{ issuer: "cluster", subject: "pod" }], connections: ["api"] },
    },
  });

  const { owner } = pcx;
  const begun = (work: Promise<unknown>) => {
    const outcome = work.then(JSON.stringify, ({ code, message }) => `${code}: ${message}`);
    return () => outcome;
  };
  const said = (reply) => (reply.status === 404 ? "reached the API" : JSON.stringify(reply.body));
  const status = async () => JSON.stringify(await owner.status());
  const asPod = { authorization: `Bearer ${await signJwt(key, { iss: issuer.url, sub: "pod" })}` };
  const counted = async (metric: string) => ((await metricAt(pcx.metrics, metric)) > 0 ? "delivered" : status());

  /** Nothing while the server is still being asked. */
  const listed = async (name: string) =>
    /"status":"ready"|timed out|due to timeout/.exec(JSON.stringify(await owner.modules.get(name)))?.[0];

  async function approveSlowly() {
    const [held, waited] = [pcx.ask("/c/api/refunds", { method: "POST" }), delay(30)];
    const { id } = await until(async () => (await owner.approvals.list({})).find(({ kind }) => kind === "request"));
    await waited;
    await owner.approvals.approve(id);
    return said(await held);
  }
  async function shakeHandsSlowly() {
    const { certificate: ca } = await owner.ca.get();
    const headers = { "proxy-authorization": basic("pcx", TOKEN) };
    const connecting = request(pcx.gateway, { method: "CONNECT", path: `127.0.0.1:${api.port}`, headers }).end();
    const [{ statusCode }, socket] = await once(connecting, "connect");
    expect(statusCode).toBe(200);
    socket.resume().on("error", () => {});
    await delay(30);
    if (socket.destroyed) return "closed";
    await once(connectTls({ socket, host: "127.0.0.1", ca }), "secureConnect");
    return "secure";
  }

  return {
    issuer: async () => `${said(await pcx.ask("/c/api/", { headers: asPod }))} ${await status()}`,
    login: begun(owner.connections.beginLogin("login", { redirectUri: "https://pcx.test/callback" })),
    manager: async () => said(await pcx.ask("/c/managed/")),
    greeting: begun(vi.waitUntil(() => listed("greeting"), PATIENCE)),
    listing: begun(vi.waitUntil(() => listed("listing"), PATIENCE)),
    notice: () => counted('pcx_notices_total{outcome="delivered"}'),
    export: () => counted("pcx_export_sent_records"),
    hold: begun(approveSlowly()),
    tunnel: begun(shakeHandsSlowly()),
  };
}

const shared = forThisFile(async () => {
  const [inTime, late] = await Promise.all([startWaits(-MARGIN_MS), startWaits(MARGIN_MS)]);
  return { inTime, late };
});

describe.for([
  ["an issuer has 10 s to give its keys", "issuer", "reached the API", /issuer cluster .*within 10000 ms/],
  ["a login's discovery has 10 s for a reply", "login", "code_challenge", /^timeout: .*did not answer within 10 s/],
  ["a secret manager has 10 s", "manager", "reached the API", /cannot be read.*within 10000 ms/],
  ["an MCP server has 20 s for its handshake", "greeting", "ready", /timed out/],
  ["an MCP server has 20 s for its list", "listing", "ready", /timeout|timed out/],
  ["a notice's receiver has 20 s", "notice", /^delivered$/, /gave notify no reply within 20000 ms/],
  ["an export's receiver has 30 s", "export", /^delivered$/, /connection collector gave \w+ no reply within 30000 ms/],
  ["a request is held for 30 s", "hold", "reached the API", "approval_required"],
  ["the handshake in an intercepted tunnel has 30 s", "tunnel", /^"secure"$/, /^"closed"$/],
])("%s", ([, wait, inTime, late]) => {
  test("just under it", () => expect.poll(shared.inTime[wait], PATIENCE).toMatch(inTime));
  test("just past it", () => expect.poll(shared.late[wait], PATIENCE).toMatch(late));
});
