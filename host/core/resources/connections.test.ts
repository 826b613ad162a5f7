import { generateKeyPairSync } from "node:crypto";
import { join } from "node:path";
import { expect, test } from "vitest";
import { bindingOf, openConnectionSecret } from "../../../access/connection-secret.ts";
import { Keyring } from "../../../access/keyring.ts";
import { PROVIDER_URLS } from "../../../proto/models/providers.ts";
import { askByProxy, tokenOf, withTokens } from "../../../testkit/gateway.ts";
import { ask } from "../../../testkit/http.ts";
import { startEmbeddedMesh, startReplica } from "../../../testkit/mesh.ts";
import { startPcx } from "../../../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../../../testkit/upstream.ts";
import { Store } from "../store/store.ts";

const invalid = (words) => ({ code: "invalid", message: expect.stringContaining(words) });

// No request is sent here, so the providers' URLs are only ever text.
test("a key never stays bound to the company of the old provider", async () => {
  const auth = { token: "the-old-key" };
  const next = { token: "the-new-key" };
  const inFile = { provider: "openrouter", url: PROVIDER_URLS.openrouter, auth };
  const templates = { llm: { limits: { rate: "5/s" } } };
  const pcx = await startPcx({ templates, connections: { inFile } });
  const { connections } = pcx.owner;

  await connections.create({ name: "plain", provider: "openai", auth });
  await expect(connections.update("plain", { provider: "zai" })).rejects.toMatchObject(invalid("give auth"));
  const stale = { provider: "zai", url: PROVIDER_URLS.openai, auth: next };
  await expect(connections.update("plain", stale)).rejects.toMatchObject(invalid("is the address of openai"));
  await pcx.cli(["connection", "update", "plain", "--provider", "anthropic", "--auth", "key"], { input: "a-key" });
  expect(await connections.get("plain")).toMatchObject({ url: PROVIDER_URLS.anthropic, auth: { name: "x-api-key" } });

  await connections.create({ name: "child", extends: "llm", ...inFile });
  const moved = await connections.update("child", { provider: "openai", auth: next });
  expect(moved.url).toBe(PROVIDER_URLS.openai);

  const url = "https://models.test/v1";
  await connections.create({ name: "own", provider: "openai", url, auth });
  expect(await connections.update("own", { provider: "zai" })).toMatchObject({ url });
  await expect(connections.update("own", { url: null })).rejects.toMatchObject(invalid("give auth"));

  const apply = (keys) =>
    pcx.owner.apply({ templates, connections: { inFile: { ...inFile, ...keys } } }, { dry: true });
  await expect(apply({ provider: "openai", auth: next })).rejects.toMatchObject(invalid("still that of openrouter"));
  await apply({ provider: "openai" });
  await apply({ provider: "openai", url: undefined, auth: next });
});

test("what format 1 took, and is now refused, still opens: an empty scope sends nothing, and a limit holds", async () => {
  const paths = [];
  const upstream = await startUpstream((request, response) => {
    paths.push(request.url);
    response.setHeader("content-type", "application/json").end('{"token":"installation-token"}');
  });
  const url = `http://127.0.0.1:${upstream.port}`;
  const privateKey = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({
    type: "pkcs8",
    format: "pem",
  });
  const app = { type: "github-app", appId: 1, installationId: 2, privateKey };
  const config = {
    templates: { github: { url, private: LOOPBACK } },
    callers: withTokens({ ci: { connections: ["*"] } }),
  };
  const first = await startPcx(config);
  const { connections, callers, tokens } = first.owner;
  const oauth = { type: "oauth2", tokenUrl: url, clientId: "id", scope: [] };
  for (const auth of [{ ...app, repositories: [] }, { ...app, permissions: {} }, oauth])
    await expect(connections.create({ name: "new", url, auth })).rejects.toMatchObject(invalid("read as no limit"));
  const limits = { concurrency: 9, perHost: { rate: "1/h", queue: "0s" } };
  await expect(callers.create({ name: "new", limits })).rejects.toMatchObject(invalid("move it out of limits"));
  await connections.create({ name: "app", extends: "github", auth: app });
  await callers.create({ name: "crawler", hosts: ["127.0.0.1:*"], private: LOOPBACK });
  const { token } = await tokens.create({ caller: "crawler" });
  await first.stop();

  const mesh = await startEmbeddedMesh({ folder: join(first.folder, ".pcx/store") });
  const replica = await startReplica({ mesh });
  const store = new Store(mesh, replica, new Keyring(join(first.folder, ".pcx/key")));
  await store.change({ author: "test", reason: "write as the first release did" }, (change) => {
    const stored = change.documents.get("connection", "default", "app");
    const auth = { ...app, repositories: [] };
    const { own } = openConnectionSecret(stored, change.keyring, replica);
    const secret = change.seal(bindingOf(stored), { auth, own: { ...own, auth } });
    change.put("connection", ["default", "app"], { ...stored, secret }, secret);
    change.put("caller", ["default", "crawler"], { ...change.documents.get("caller", "default", "crawler"), limits });
  });
  await replica.close();
  await mesh.close();

  const pcx = await startPcx(config, { folder: first.folder });
  const get = () => ask(pcx.gateway, "/c/app/repos", { headers: { authorization: `Bearer ${tokenOf("ci")}` } });
  expect(await get()).toMatchObject({ status: 503, body: { detail: expect.stringContaining("auth.repositories") } });
  expect(paths).toEqual([]);
  await pcx.owner.connections.update("app", { auth: { ...app, repositories: ["site"] } });
  expect(await get()).toMatchObject({ status: 200 });

  const crawl = () => askByProxy(pcx, url, "", { headers: { "proxy-authorization": `Bearer ${token}` } });
  expect([(await crawl()).status, (await crawl()).status]).toEqual([200, 429]);
  const current = { limits: { concurrency: 9 }, perHost: limits.perHost };
  expect(await pcx.owner.callers.get("crawler")).toMatchObject(current);
  expect(await pcx.owner.callers.update("crawler", { tools: ["http.*"] })).toMatchObject(current);
});
