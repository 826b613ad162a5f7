import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { HOSTILE, openConsole, PHONE } from "../../testkit/browser.ts";
import { act, button, fact, isSound, link, see } from "../../testkit/console.ts";
import { grpcClient, startGrpcUpstream } from "../../testkit/grpc.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startProvider } from "../../testkit/providers.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { install } from "../../testkit/workflows.ts";

const shared = forThisFile(async () => {
  const upstream = await startUpstream(({ url }, response) => {
    if (url === "/v1/secret/data/crm")
      return response.end('{"data":{"data":{"key":"crm-key-0123"},"metadata":{"version":1}}}');
    response.writeHead(url?.startsWith("/siem") ? 500 : 200).end();
  });
  const provider = await startProvider("openai");
  const orders = await startGrpcUpstream();
  const { connection, url } = upstream;
  const pcx = await startPcx({
    connections: {
      api: { ...connection, url: `${url}/v2` },
      slow: { ...connection, url: `${url}/slow`, limits: { rate: "1/h", queue: "0s" } },
      siem: { ...connection, url: `${url}/siem` },
      orders: orders.connection,
      vault: { ...connection, auth: { type: "header", name: "x-vault-token", token: "vault-token-0123" } },
      crm: {
        ...connection,
        url: `${url}/crm`,
        idempotencyHeader: "Idempotency-Key",
        auth: { type: "bearer", token: { vault: "vault", path: "secret/data/crm", field: "key" } },
      },
      ai: { ...provider.connection, prices: { small: { input: 0, output: 1 } }, budget: { usd: 0.001, per: "month" } },
    },
    callers: { ci: { token: TOKEN, connections: ["*"] } },
    exports: { siem: { connection: "siem", logs: ["audit"] } },
  });
  return { pcx, upstream, provider };
});

async function newCaller(spec) {
  await shared.pcx.owner.callers.create(spec);
  const { token } = await shared.pcx.owner.tokens.create({ caller: spec.name });
  return { headers: { authorization: `Bearer ${token}` } };
}

test("a budget says what is used and when it renews, and a tiny cost is not rounded away", async () => {
  const { pcx } = shared;
  const page = await openConsole(pcx, "/spend");
  await see(page, "No model calls in this time");
  await see(page, "$0.00 of $0.001 per month");
  await isSound(page);

  const as = await newCaller({ name: "frugal", connections: ["ai"], budget: { tokens: 1, per: "month" } });
  const body = JSON.stringify({ model: "ai/small", messages: [] });
  const chat = () => pcx.ask("/v1/chat/completions", { ...as, method: "POST", body });
  expect((await chat()).status).toBe(200);
  await expect.poll(() => pcx.owner.usage()).toHaveLength(1);
  const [{ outputTokens }] = await pcx.owner.usage();
  const cost = `$${(outputTokens / 1e6).toFixed(6).replace(/0+$/, "")}`;
  expect(cost).toMatch(/^\$0\.0000/);

  await page.goto("/console/connections/ai");
  await see(page, `${cost} of $0.001 per month`);
  const now = new Date();
  const renewsAt = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1)).toISOString();
  expect(await page.locator(".budgets time").first().getAttribute("datetime")).toBe(renewsAt);
  await link(page, "Overview").click();
  await page.getByText(cost, { exact: true }).waitFor();

  await page.goto("/console/traffic?tab=models");
  await page.getByRole("cell", { name: cost, exact: true }).waitFor();

  const refused = await chat();
  expect(refused.status).toBe(403);
  await page.goto(`/console/traffic/${refused.headers["pcx-request-id"]}`);
  await page.getByText("spent", { exact: true }).waitFor();
  await link(page, "caller frugal").click();
  await see(page, "of 1 tokens per month");
  await isSound(page);
  expect((await pcx.cli(["budgets", "--connection", "ai"])).stdout).toContain(cost);
});

test("traffic gives a row's port and base path, and is called live only while it is", async () => {
  const { pcx, upstream } = shared;
  await pcx.ask("/c/api/first");
  const page = await openConsole(pcx, "/traffic?connection=api");
  const live = page.getByText("Live", { exact: true });
  await live.waitFor();
  await link(page, `GET 127.0.0.1:${upstream.port}/v2/first`).focus();
  await see(page, "Held while a row has the focus");
  expect(await live.count()).toBe(0);
  await pcx.ask("/c/api/second");
  await button(page, "Pause").focus();
  await live.waitFor();
  await see(page, "/v2/second");
  await button(page, "Pause").click();
  await see(page, "Paused");
});

test("a 429 is among the refusals, and a 401's id is explained", async () => {
  const { pcx } = shared;
  expect([(await pcx.ask("/c/slow/one")).status, (await pcx.ask("/c/slow/two")).status]).toEqual([200, 429]);
  const page = await openConsole(pcx, "/traffic?tab=refusals&connection=slow");
  await see(page, "429 limited");
  expect(await page.getByText("/slow/one").count()).toBe(0);

  const { headers } = await pcx.ask("/c/api/", { headers: { authorization: "Bearer unknown" } });
  await page.goto(`/console/traffic/${headers["pcx-request-id"]}`);
  await see(page, /401 or 407 .* is only counted/);
});

test("the charts keep the last request before a restart, and draw it at once", async () => {
  const config = { connections: { api: shared.upstream.connection } };
  const first = await startPcx(config);
  await first.ask("/c/api/");
  await first.stop();
  const pcx = await startPcx(config, { folder: first.folder });
  expect((await pcx.owner.activity()).total.requests).toBe(1);
  const page = await openConsole(pcx, "/?range=24h");
  await page.getByRole("img", { name: /^Requests over time, at most (?!0\/s)/ }).waitFor();
});

test("a phone tells a new token from an old one, and the caller's history has the revoking", async () => {
  const { pcx } = shared;
  await pcx.owner.callers.create({ name: "till" });
  await pcx.owner.callers.create({ name: "till-2" });
  await pcx.cli(["token", "create", "till", "--label", "old laptop"]);
  const page = await openConsole(pcx, "/callers/till", { viewport: PHONE });
  await button(page, "Create a token").click();
  await page.getByLabel("Label").fill(HOSTILE);
  await button(page, "Create").click();
  await button(page, "Done").click();
  await see(page, HOSTILE);
  const rows = page.getByRole("table", { name: "Tokens" }).locator("tbody tr");
  expect(await rows.allInnerTexts()).toEqual([
    expect.stringContaining(HOSTILE),
    expect.stringMatching(/old laptop.*Created \d\d:\d\d:\d\d/s),
  ]);
  await rows.last().getByRole("button", { name: "Revoke" }).click();
  await page.getByRole("dialog").getByText("old laptop").waitFor();
  await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
  await page.getByText("revoked", { exact: true }).waitFor();
  await isSound(page);

  await link(page, "History").click();
  await see(page, "create caller till");
  expect(await page.locator(".row-link").allInnerTexts()).toEqual([
    expect.stringMatching(/^revoke token tok_/),
    "create a token for till",
    "create a token for till",
    "create caller till",
  ]);
});

test("deleting a connection names all that uses it", async () => {
  const { pcx, upstream } = shared;
  await pcx.owner.connections.create({ name: "old", ...upstream.connection });
  await pcx.owner.callers.create({ name: "legacy", connections: [{ name: "old", allow: ["GET /a"] }] });
  const steps = { get: { tool: "http.request", with: { connection: "old", method: "GET", path: "/" } } };
  await install(pcx.owner, { name: "sync", steps });
  const page = await openConsole(pcx, "/connections/old");
  await button(page, "Delete").click();
  const named = page.getByRole("dialog").locator("dd");
  await named.first().waitFor();
  expect(await named.allInnerTexts()).toEqual(["ci (by *), legacy", "sync"]);
  await isSound(page);
  expect((await pcx.cli(["connection", "delete", "old"])).stdout).toBe(
    "The connection old is deleted. It was used by:\n  caller ci (by *)\n  caller legacy\n  workflow sync\n",
  );
  expect(await pcx.owner.connections.users("vault")).toEqual([{ kind: "connection", name: "crm" }]);
  expect(await pcx.owner.connections.users("siem")).toContainEqual({ kind: "export", name: "siem" });
});

test("a rule that narrows nothing is refused, and errors use the form's labels", async () => {
  const { pcx } = shared;
  const page = await openConsole(pcx, "/callers/_new");
  await page.getByLabel("Name", { exact: true }).fill("reader");
  async function refusal(connections: string, words: string | RegExp) {
    await page.getByLabel("Connections").fill(connections);
    await button(page, "Create caller").click();
    await page.getByRole("alert").getByText(words).waitFor();
  }
  await refusal("api\napi GET /a", 'narrow nothing, since the line "api"');
  await refusal("a*\napi GET /a", 'narrow nothing, since the line "a*"');
  await page.getByText("Limits and budgets").click();
  await page.getByLabel("Requests open at once").first().fill("many");
  await button(page, "Add a budget").click();
  await page.getByLabel("US dollars").fill("lots");
  await refusal("api GET /a", /Requests open at once: .*Budgets, entry 1, US dollars: /s);
  await page.getByLabel("Requests open at once").first().fill("2");
  await page.getByLabel("US dollars").fill("5");
  await page.getByText("JWTs and client certificates").click();
  await button(page, "Add an identity").click();
  await page.getByLabel("Certificate").fill("spiffe://shop/reader");
  await button(page, "Create caller").click();
  await page.getByRole("table", { name: "Identities" }).getByText("spiffe://shop/reader").waitFor();
  expect(await page.getByText("narrow nothing").count()).toBe(0);

  await pcx.owner.callers.update("reader", { connections: ["*", { name: "api", allow: ["GET /a"] }] });
  await page.reload();
  await see(page, "The rules for api narrow nothing");
  await isSound(page);
});

test("secrets are hidden as they are typed", async () => {
  const page = await openConsole(shared.pcx, "/connections/_new");
  await page.getByText("Headers", { exact: true }).click();
  await button(page, "Add a header").click();
  expect(await page.getByLabel("Value", { exact: true }).getAttribute("type")).toBe("password");
  await page.getByLabel("Credential").selectOption("github-app");
  const hiding = (field) => field.ownerDocument.defaultView.getComputedStyle(field).webkitTextSecurity;
  expect(await page.getByLabel("Private key").evaluate(hiding)).toBe("disc");
});

test("a refusal offers the narrowest rule, to apply or to copy", async () => {
  const { pcx } = shared;
  const as = await newCaller({ name: "narrow", connections: [{ name: "api", allow: ["GET /a"] }] });
  const post = (path: string) => pcx.ask(`/c/api${path}`, { ...as, method: "POST" });
  const page = await openConsole(pcx, `/traffic/${(await post("/b?page=2")).headers["pcx-request-id"]}`);
  await button(page, "Add this rule").click();
  await isSound(page);
  await button(page, "Add").click();
  await see(page, "api POST /b is now among the connections of caller narrow");
  expect([(await post("/b")).status, (await post("/b/c")).status]).toEqual([200, 403]);

  const { headers } = await pcx.ask("http://unlisted.test/", { headers: { "proxy-authorization": `Bearer ${TOKEN}` } });
  await page.goto(`/console/traffic/${headers["pcx-request-id"]}`);
  await see(page, "Only pcx.yaml can change it");
  const yaml = await page.locator("section pre").innerText();
  expect(load(yaml)).toEqual({ callers: { ci: { hosts: ["unlisted.test:80"] } } });
  expect(await button(page, "Add this rule").count()).toBe(0);
});

test("a refused model is offered to each list that lacks it", async () => {
  const { pcx, provider } = shared;
  await pcx.owner.connections.create({ name: "listed", ...provider.connection, models: ["small"] });
  const as = await newCaller({ name: "modest", connections: ["listed"], models: ["listed/small"] });
  const body = JSON.stringify({ model: "listed/large", messages: [] });
  const chat = () => pcx.ask("/v1/chat/completions", { ...as, method: "POST", body });
  const page = await openConsole(pcx, "/traffic");
  for (const list of ["connection listed", "caller modest"]) {
    await page.goto(`/console/traffic/${(await chat()).headers["pcx-request-id"]}`);
    await act(page, "Add this rule");
    await see(page, `large is now among the models of ${list}`);
  }
  expect((await chat()).status).toBe(200);
  expect(await pcx.owner.callers.get("modest")).toMatchObject({ models: ["listed/small", "listed/large"] });
});

test("intercepted and gRPC requests are marked, and the CA is shown, saved and rotated", async () => {
  const { pcx, upstream } = shared;
  await pcx.ask(`${upstream.url}/v2/proxied`, { headers: { "proxy-authorization": `Bearer ${TOKEN}` } });
  await grpcClient(pcx.gateway, `${TOKEN}@orders`).call("get", "hello");
  const page = await openConsole(pcx, "/traffic");
  await page.getByRole("row", { name: /v2\/proxied.*intercepted/ }).waitFor();
  await page.getByRole("row", { name: /orders gRPC/ }).waitFor();

  await link(page, "Connections").click();
  await link(page, "Certificate authority").click();
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
  const { fingerprint256 } = new X509Certificate(readFileSync(await download.path()));
  await see(page, fingerprint256);
  await button(page, "Rotate").click();
  await page.getByRole("dialog").getByRole("button", { name: "Rotate" }).click();
  await button(page, "Retire the previous").waitFor();
  expect(await fact(page, "SHA-256").allInnerTexts()).toEqual([expect.any(String), fingerprint256]);
  await isSound(page);
});

test("a secret's source and age are shown, and an export's lag and fault", async () => {
  const { pcx } = shared;
  expect((await pcx.ask("/c/crm/")).status).toBe(200);
  const page = await openConsole(pcx, "/connections/crm");
  expect(await fact(page, "Source").innerText()).toBe("auth.token: key of secret/data/crm in Vault vault");
  await fact(page, "Last fetched").locator("time").waitFor();
  expect(await fact(page, "Idempotency header").innerText()).toBe("Idempotency-Key");
  await isSound(page);

  await link(page, "Overview").click();
  await page.getByRole("row", { name: /^siem: audit failing [\d.]+ (m?s|min)/ }).waitFor();
  await see(page, /siem: audit began to fail.*500/);
  await isSound(page);
});
