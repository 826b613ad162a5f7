import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { Auth } from "../../../proto/config/connection.ts";
import {
  consentAt,
  FIXED_CLIENT,
  logIn,
  REDIRECT_URI,
  startAuthorizationServer,
} from "../../../testkit/authorization-server.ts";
import { startFleet } from "../../../testkit/fleet.ts";
import { tokenOf, until, withTokens } from "../../../testkit/gateway.ts";
import { forThisFile } from "../../../testkit/lifetime.ts";
import { textOf } from "../../../testkit/mcp.ts";
import { clientOf, launchPcx, PCX, runPcx, startPcx } from "../../../testkit/pcx.ts";
import { startSessionServer } from "../../../testkit/remote-mcp.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { refusal } from "../../../testkit/workflows.ts";

const OAUTH2 = { type: "oauth2" };
const warningsOf = async (owner) => JSON.stringify(await owner.status());

async function startProtectedServer() {
  const [issuer, server] = [await startAuthorizationServer(), await startSessionServer()];
  server.before = (request, response) => issuer.protect(server.connection.url, request, response);
  const manifest = {
    connections: { tracker: { ...server.connection, auth: OAUTH2 } },
    modules: { tracker: { mcp: { connection: "tracker" } } },
  };
  return { issuer, server, manifest };
}

describe("a login", () => {
  const shared = forThisFile(async () => {
    const { issuer, server, manifest } = await startProtectedServer();
    const api = await startUpstream(
      async (request, response) =>
        (await issuer.protect(api.url, request, response)) || response.end(request.headers.authorization),
    );
    const callers = withTokens({
      ci: { connections: ["*"] },
      ann: { kind: "person", role: "admin" },
      vic: { kind: "person", role: "viewer" },
    });
    const notices = [];
    const chat = await startUpstream(async (request, response) => response.end(`${notices.push(await text(request))}`));
    const vault = await startUpstream((_, response) => response.end(JSON.stringify({ data: FIXED_CLIENT })));
    const inVault = (field) => ({ vault: "vault", path: "kv/client", field });
    const auth = { ...OAUTH2, clientId: inVault("clientId"), clientSecret: inVault("clientSecret") };
    const pcx = await startPcx({
      ...manifest,
      connections: {
        ...manifest.connections,
        chat: chat.connection,
        vault: vault.connection,
        managed: { ...api.connection, auth },
      },
      notify: [{ on: ["connection.failing"], connection: "chat" }],
      callers,
    });
    const create = (name, auth) => pcx.owner.connections.create({ name, ...api.connection, auth });
    const begin = (name) => pcx.owner.connections.beginLogin(name, { redirectUri: REDIRECT_URI });
    return { issuer, server, api, pcx, notices, create, begin };
  });

  test("by the command finds an MCP server's issuer, registers there, and makes its tools work", async () => {
    const { pcx, issuer } = shared;
    const advice = "log in with `pcx connection login tracker`";
    await expect(pcx.owner.tools.call("tracker.key")).rejects.toMatchObject(refusal("unavailable", advice));

    const args = ["connection", "login", "tracker", "--redirect-uri", "http://127.0.0.1:0/callback"];
    const command = launchPcx(args, { cwd: pcx.folder });
    const [url] = await until(() => /^http\S+$/m.exec(command.stderr()));
    const back = await consentAt(url);
    expect((await fetch(back.replace("state=", "state=0"))).status).toBe(404);
    expect(await (await fetch(back)).text()).toContain("is logged in");
    expect(await command.exited).toMatchObject({ code: 0, stdout: "Connection tracker is logged in.\n" });

    expect(await textOf(pcx.owner, "tracker.key")).toMatch(/^Bearer \*+$/);
    expect(issuer.granted).toEqual(["authorization_code", "refresh_token"]);
    expect(await pcx.owner.connections.get("tracker")).toMatchObject({ owner: "file", login: { renews: true } });
    const logged = async () => (await pcx.records()).filter(({ rule }) => rule === "login").map(({ path }) => path);
    await expect.poll(logged).toEqual(expect.arrayContaining(["/mcp", "/about-this-api", "/reg"]));
  });

  test("by the command takes a pasted address, for a browser on another machine", async () => {
    const { pcx, create } = shared;
    await create("pasted", OAUTH2);
    const args = [PCX, "connection", "login", "pasted", "--redirect-uri", "https://pcx.example/callback"];
    const command = spawn(process.execPath, args, { cwd: pcx.folder, env: {} });
    onTestFinished(() => void command.kill());
    let said = "";
    command.stderr.on("data", (text) => (said += text));
    const [url] = await until(() => /^http\S+$/m.exec(said));
    command.stdin.write(`\r\n ${await consentAt(url)} \r\n`);
    expect(await once(command, "exit")).toEqual([0, null]);
    expect(await pcx.owner.connections.get("pasted")).toHaveProperty("login");
  });

  test("takes a fixed client, and lasts until its origin, client or scope changes", async () => {
    const { pcx, issuer, api, create } = shared;
    const { connections } = pcx.owner;
    const endpoints = { authorizeUrl: `${issuer.url}/auth`, tokenUrl: `${issuer.url}/token` };
    const auth = { ...OAUTH2, ...FIXED_CLIENT, ...endpoints, scope: "issues", params: { resource: api.url } };
    await create("fixed", auth);
    const status = async () => (await pcx.ask("/c/fixed/")).status;
    for (const change of [
      { url: api.url.replace("127.0.0.1", "localhost"), auth },
      { auth: { ...auth, scope: "a" } },
    ]) {
      await logIn(pcx.owner, "fixed");
      expect(await connections.update("fixed", { allow: ["GET /**"] })).toHaveProperty("login");
      await expect.poll(status).toBe(200);
      expect(await connections.update("fixed", change)).not.toHaveProperty("login");
      await connections.update("fixed", { url: api.url, auth });
      await expect.poll(status).toBe(503);
    }
    await logIn(pcx.owner, "fixed");
    await expect.poll(status).toBe(200);
    await connections.logout("fixed");
    await expect.poll(status).toBe(503);
    expect(JSON.stringify(await pcx.owner.audit())).not.toMatch(/refreshToken|fixed-secret/);
  });

  test("takes its client from a secret manager", async () => {
    await logIn(shared.pcx.owner, "managed");
    await expect.poll(async () => (await shared.pcx.ask("/c/managed/")).text).toMatch(/^Bearer \*+$/);
  });

  test("with no refresh token ends when its token expires", async () => {
    const { pcx, issuer, create } = shared;
    await create("brief", OAUTH2);
    Object.assign(issuer, { givesRefreshTokens: false, lifeSeconds: 1 });
    await logIn(pcx.owner, "brief").finally(() =>
      Object.assign(issuer, { givesRefreshTokens: true, lifeSeconds: 600 }),
    );
    await sleep(1000);
    expect((await pcx.ask("/c/brief/")).text).toMatch(/has expired.*log in again/);
  });

  test("is finished once, by the admin who began it, for that connection, and with the issuer's own answer", async () => {
    const { pcx, create, begin } = shared;
    await Promise.all([create("one", OAUTH2), create("other", OAUTH2)]);
    const finish = (url, name = "one", client = pcx.owner) => client.connections.finishLogin(name, url);
    const answer = async (account?) => consentAt((await begin("one")).url, account);
    const viewer = clientOf(pcx, tokenOf("vic")).connections;
    await expect(viewer.beginLogin("one", { redirectUri: REDIRECT_URI })).rejects.toMatchObject({ code: "denied" });

    await expect(finish(await answer(), "other")).rejects.toMatchObject({ code: "conflict" });
    await expect(finish(await answer(""))).rejects.toMatchObject(refusal("denied", "access_denied"));
    const fromAnother = (await answer()).replace(/iss=[^&]+/, "iss=https://other.example");
    await expect(finish(fromAnother)).rejects.toMatchObject(refusal("denied", "other.example"));
    await expect(finish((await answer()).replace(/&iss=[^&]+/, ""))).rejects.toMatchObject(
      refusal("denied", "unnamed"),
    );
    expect(await pcx.owner.connections.get("one")).not.toHaveProperty("login");

    const url = await answer();
    await expect(finish(url, "one", clientOf(pcx, tokenOf("ann")))).rejects.toMatchObject({ code: "invalid" });
    expect(await finish(url)).toHaveProperty("login");
    await expect(finish(url)).rejects.toMatchObject(refusal("invalid", "was used"));
  });

  test("follows no server to an inside address, to a script, or to a token for another server", async () => {
    const { pcx, issuer, begin } = shared;
    const inside = await startUpstream(undefined, { host: "127.0.0.2" });
    let says = {};
    const server = await startUpstream((request, response) => {
      const own = { issuer: server.url, token_endpoint: server.url, response_types_supported: ["code"] };
      const about = { resource: server.url, authorization_servers: [issuer.url], ...own, ...says };
      response.writeHead(request.method === "GET" ? 200 : 401).end(JSON.stringify(about));
    });
    await pcx.owner.connections.create({ name: "sly", ...server.connection });
    expect((await begin("sly")).url).toContain(`${issuer.url}/auth?`);

    const itself = { authorization_servers: [server.url], authorization_endpoint: server.url };
    for (const [claims, words] of [
      [{ authorization_servers: [inside.url] }, "127.0.0.2"],
      [{ ...itself, registration_endpoint: inside.url }, "127.0.0.2"],
      [{ ...itself, authorization_endpoint: "ms-msdt:/id" }, "not an https URL"],
      [{ resource: "https://bank.example" }, "bank.example"],
    ]) {
      says = claims;
      await expect(begin("sly")).rejects.toMatchObject(refusal("denied", words));
    }
    expect(inside.sockets).toEqual([]);
    says = itself;
    await expect(begin("sly")).rejects.toMatchObject(refusal("invalid", "lets no client register"));
  });

  test.each([
    ["refreshed", true, "invalid_grant"],
    ["unrefreshed", false, "the issuer gave no refresh token"],
  ])("that has lapsed says to log in again: %s", async (name, renews, why) => {
    const { pcx, issuer, notices, create } = shared;
    await create(name, OAUTH2);
    issuer.givesRefreshTokens = renews;
    const { login } = await logIn(pcx.owner, name);
    issuer.givesRefreshTokens = true;
    expect(login).toMatchObject({ renews, ...(!renews && { expiresAt: expect.any(String) }) });
    await expect.poll(async () => (await pcx.ask(`/c/${name}/`)).text).toMatch(/^Bearer \*+$/);

    await issuer.revokeAll();
    expect((await pcx.ask(`/c/${name}/`)).status).toBe(401);
    await expect
      .poll(() => warningsOf(pcx.owner))
      .toMatch(new RegExp(`${why}[^"]*log in again with \`pcx connection login ${name}\``));
    await expect.poll(() => notices.join()).toContain(`pcx connection login ${name}`);
    await logIn(pcx.owner, name);
    await expect.poll(async () => (await pcx.ask(`/c/${name}/`)).status).toBe(200);
    await expect.poll(() => warningsOf(pcx.owner)).not.toContain(`login ${name}`);
  });
});

test("on a mesh, a login and its rotated token outlast an apply, a new key and a backup", async () => {
  const { issuer, manifest } = await startProtectedServer();
  const fleet = await startFleet();
  const [host, gateway] = await Promise.all([fleet.host(), fleet.gateway()]);
  const { owner, folder } = host;
  await owner.apply(manifest);
  issuer.lifeSeconds = 3;
  await logIn(owner, "tracker");
  expect(await textOf(owner, "tracker.count")).toBe("1");
  expect((await owner.apply(manifest)).changes).toEqual([]);
  await owner.apply({
    ...manifest,
    connections: { tracker: { ...manifest.connections.tracker, headers: { a: "b" } } },
  });

  await gateway.stop();
  expect(await runPcx(["key", "add", "key"], { cwd: folder })).toMatchObject({ code: 0 });
  await owner.rotateKey();
  const backup = await new Response(await owner.backup()).blob();
  await host.stop();

  const next = await startFleet();
  copyFileSync(join(folder, "key"), next.keyFile);
  const [restored] = await Promise.all([next.host(), next.gateway()]);
  await restored.owner.restore(backup);
  const refreshes = issuer.granted.length;
  await until(async () => (await textOf(restored.owner, "tracker.count")) && issuer.granted.length > refreshes);
});

test.each([
  [{}, undefined],
  [{ clientId: "a", clientSecret: "b", issuer: "https://a.example" }, undefined],
  [{ clientId: "a", authorizeUrl: "https://a.example" }, "tokenUrl"],
  [{ clientId: "a", refreshToken: "b" }, "tokenUrl"],
  [{ tokenUrl: "https://a.example" }, "clientId"],
  [{ clientId: "a", tokenUrl: "https://a.example", issuer: "https://a.example" }, "authorizeUrl"],
])("the auth %j", (auth, key) => {
  expect(Auth.safeParse({ ...OAUTH2, ...auth }).error?.issues[0].path[0]).toBe(key);
});
