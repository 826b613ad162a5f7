import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { z } from "zod";
import { MAX_SIGNED_BYTES } from "../../gateway/credentials/types/standard-webhooks.ts";
import { ConnectionSpec } from "../../proto/config/connection.ts";
import { check } from "../../proto/validation.ts";
import { tokenOf, withTokens } from "../../testkit/gateway.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { clientOf, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { add, failure, install, runToEnd } from "../../testkit/workflows.ts";

const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;
const [SECRET, PREVIOUS] = [newSecret(), newSecret()];
const parameters = [
  { name: "id", in: "path", required: true, schema: { type: "string" } },
  { name: "as", in: "query", schema: { type: "string" } },
];
const SHOP = {
  openapi: "3.0.3",
  info: { title: "Shop", version: "1" },
  paths: { "/orders/{id}": { post: { operationId: "order", parameters, responses: {} } } },
};

/** The query's `as` lists what each request to a path gets in turn. After those it gets 200. */
const shared = forThisFile(async () => {
  const received = new Map();
  const upstream = await startUpstream(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://upstream");
    const earlier = received.get(pathname) ?? [];
    const { headers, socket } = request;
    received.set(pathname, [...earlier, { at: Date.now(), headers, socket, body: await buffer(request) }]);
    const [answer, wait] = (searchParams.get("as")?.split(",")[earlier.length] ?? "200").split(":");
    const retryAfter = wait === "date" ? new Date(Date.now() + 2000).toUTCString() : wait;
    if (answer === "cut") socket.destroy();
    else if (answer !== "nothing")
      response.writeHead(Number(answer), retryAfter ? { "Retry-After": retryAfter } : {}).end();
  });
  const auth = { type: "standard-webhooks", secret: SECRET, previousSecret: PREVIOUS };
  const rights = { connections: ["*"], tools: ["http.request"] };
  const folder = scratchFolder();
  writeFileSync(join(folder, "shop.json"), JSON.stringify(SHOP));
  const config = {
    modules: { shop: { openapi: { file: "./shop.json", connection: "keyed", operations: ["order"] } } },
    connections: {
      plain: upstream.connection,
      keyed: { ...upstream.connection, idempotencyHeader: "Idempotency-Key" },
      hook: { ...upstream.connection, auth, headers: { Authorization: "Basic abc" } },
    },
    callers: { ci: { token: TOKEN, ...rights }, ...withTokens({ other: rights }) },
  };
  return { pcx: await startPcx(config, { folder }), received, upstream };
});

const headerAt = (path, name) => shared.received.get(path).map(({ headers }) => headers[name]);
const post = (connection, path, more = {}, headers = {}) => ({
  tool: "http.request",
  with: { connection, method: "POST", path, headers, body: { text: "é" } },
  ...more,
});

async function run(name, steps) {
  await install(shared.pcx.owner, { name, steps });
  return (await runToEnd(shared.pcx.owner, name)).steps;
}

test("retry waits for Retry-After, and retry.on tells statuses apart", async () => {
  const retry = { attempts: 3, delay: "1ms", on: ["timeout", "5XX", "429"] };
  const steps = await run("waits", {
    seconds: post("plain", "/seconds?as=429:1", { retry }),
    date: post("plain", "/date?as=503:date", { retry }),
    refused: post("plain", "/refused?as=408", { retry }),
    // The gateway's own status for this is 502, which is not an answer.
    lost: post("plain", "/lost?as=cut", { retry }),
  });
  expect(Object.values(steps).map(({ status, attempts }) => [status, attempts.length])).toEqual([
    ["succeeded", 2],
    ["succeeded", 2],
    ["failed", 1],
    ["outcome_unknown", 1],
  ]);
  for (const [first, second] of [shared.received.get("/seconds"), shared.received.get("/date")])
    expect(second.at - first.at).toBeGreaterThan(950);
  const mistaken = { name: "w", steps: { a: post("plain", "/", { retry: { attempts: 2, on: [200] } }) } };
  await expect(add(shared.pcx.owner, mistaken)).rejects.toThrow("retry.on[0]: must be a status from 400 to 599");
});

test("with an idempotency header, a POST that lost its reply is sent again with the same key", async () => {
  const steps = await run("keys", {
    again: post("keyed", "/again?as=cut,409"),
    each: post("keyed", "/each", { forEach: [1, 2], repeat: { until: "round == 1" } }),
    own: post("keyed", "/own?as=cut", {}, { "IDEMPOTENCY-KEY": "order-42" }),
    conflict: post("keyed", "/conflict?as=409"),
    without: post("plain", "/without?as=cut"),
  });
  expect(Object.values(steps).map(({ status }) => status)).toEqual([
    ...Array(3).fill("succeeded"),
    "failed",
    "outcome_unknown",
  ]);
  const [key, ...repeats] = headerAt("/again", "idempotency-key");
  expect(repeats).toEqual([z.uuidv4().parse(key), key]);
  expect(new Set([key, ...headerAt("/each", "idempotency-key")]).size).toBe(5);
  expect(headerAt("/own", "idempotency-key")).toEqual(["order-42", "order-42"]);
  expect(headerAt("/without", "idempotency-key")).toEqual([undefined]);
});

test("a POST that lost its reply waits for a person if its connection has lost the idempotency header", async () => {
  const { pcx, upstream, received } = shared;
  const { connections, runs } = pcx.owner;
  await connections.create({ name: "changing", ...upstream.connection, idempotencyHeader: "Idempotency-Key" });
  await install(pcx.owner, { name: "changing", steps: { pay: post("changing", "/changing?as=nothing") } });
  const { id } = await runs.start("changing", {});
  await expect.poll(() => received.get("/changing")).toHaveLength(1);
  await connections.update("changing", { idempotencyHeader: null });
  received.get("/changing")[0].socket.destroy();
  expect((await runs.wait(id)).steps.pay.error).toMatchObject(failure("outcome_unknown", "no longer has"));
  expect(received.get("/changing")).toHaveLength(1);
  await runs.resume(id, {});
  expect((await runs.wait(id)).status).toBe("succeeded");
});

test("retry waits for a model provider's Retry-After", async () => {
  const times = [];
  const provider = await startUpstream((_, response) => {
    times.push(Date.now());
    response.writeHead(429, { "Retry-After": "1" }).end('{"error":{"message":"Slow down"}}');
  });
  const auth = { token: "sk-0123456789" };
  await shared.pcx.owner.connections.create({ name: "busy", ...provider.connection, provider: "openai", auth });
  const retry = { attempts: 2, delay: "1ms", on: [429] };
  const { ask } = await run("asks", { ask: { tool: "models.chat", with: { model: "busy/m", prompt: "hi" }, retry } });
  expect([ask.error.code, times.length]).toEqual(["rate_limited", 2]);
  expect(times[1] - times[0]).toBeGreaterThan(950);
});

test("an OpenAPI module's operations are retried as requests are", async () => {
  const order = (as) => ({ tool: "shop.order", with: { id: as, as }, retry: { attempts: 2, delay: "1ms" } });
  const steps = await run("orders", { lost: order("cut"), missing: order("404") });
  expect([steps.lost.status, steps.missing.attempts.length]).toEqual(["succeeded", 1]);
  const [key, again] = headerAt("/orders/cut", "idempotency-key");
  expect(again).toBe(z.uuidv4().parse(key));
});

test("a call's own idempotency key is passed on, and two callers never share one", async () => {
  for (const token of [TOKEN, TOKEN, tokenOf("other")])
    await clientOf(shared.pcx, token).tools.call("http.request", post("keyed", "/calls").with, { idempotencyKey: "k" });
  const [first, second, others] = headerAt("/calls", "idempotency-key");
  expect([second === first, others === first]).toEqual([true, false]);
});

test("a webhook is signed with both secrets, and keeps its id across attempts", async () => {
  const retry = { attempts: 3, delay: "1ms" };
  const steps = { one: post("hook", "/signed?as=cut,503:1", { retry }), other: post("hook", "/other") };
  expect((await run("signs", steps)).one.status).toBe("succeeded");
  const deliveries = shared.received.get("/signed");
  expect(deliveries).toHaveLength(3);
  for (const { body, headers } of deliveries) {
    for (const secret of [SECRET, PREVIOUS]) expect(new Webhook(secret).verify(body, headers)).toEqual({ text: "é" });
    expect(() => new Webhook(newSecret()).verify(body, headers)).toThrow();
    expect(headers.authorization).toBe("Basic abc");
  }
  expect(new Set([...headerAt("/signed", "webhook-id"), ...headerAt("/other", "webhook-id")]).size).toBe(2);
  expect(new Set(headerAt("/signed", "webhook-timestamp")).size).toBeGreaterThan(1);
});

test("through the proxy, a caller may choose a webhook's id, but not its time or signature", async () => {
  const event = { filler: "x".repeat(300_000) };
  const send = (headers) => shared.pcx.ask("/c/hook/proxied", { method: "POST", headers, body: JSON.stringify(event) });
  await send({ "Webhook-Id": "evt_1", "Webhook-Timestamp": "1", "Webhook-Signature": "v1,mine" });
  await send({});
  expect(await send({ "webhook-id": "evt.9999999999" })).toMatchObject({ status: 400, body: { code: "invalid" } });
  expect(headerAt("/proxied", "webhook-id")).toEqual(["evt_1", expect.stringMatching(/^[\da-f-]{36}$/)]);
  for (const { body, headers } of shared.received.get("/proxied"))
    expect(new Webhook(SECRET).verify(body, headers)).toEqual(event);
});

test("a body is signed up to its limit, and a larger one is not sent", async () => {
  const send = (path, bytes) => shared.pcx.ask(`/c/hook${path}`, { method: "POST", body: Buffer.alloc(bytes) });
  expect((await send("/largest", MAX_SIGNED_BYTES)).status).toBe(200);
  expect((await send("/larger", MAX_SIGNED_BYTES + 1)).status).toBe(413);
  expect(shared.received.has("/larger")).toBe(false);
});

test("the command line makes such a connection, and replaces its secret", async () => {
  const { pcx, upstream, received } = shared;
  const flags = ["--url", upstream.url, "--private", "127.0.0.1", "--auth", "standard-webhooks"];
  const created = await pcx.cli(["connection", "create", "made", ...flags, "--idempotency-header", "X-Once"], {
    input: PREVIOUS,
  });
  expect(created).toMatchObject({ code: 0 });
  await pcx.owner.secrets.set("made", SECRET);
  await run("made", { one: post("made", "/made") });
  const [{ body, headers }] = received.get("/made");
  expect([new Webhook(SECRET).verify(body, headers), headers["x-once"]]).toEqual([
    { text: "é" },
    headers["webhook-id"],
  ]);
});

test.each([
  [SECRET, true],
  [SECRET.replace("whsec_", ""), true],
  ["whsec_c2hvcnQ=", false],
  ["a passphrase that is long enough, but is not base64", false],
])("a signing secret must be enough base64 (%#)", (secret, isTaken) => {
  const { errors } = check(ConnectionSpec, { url: "https://a.test", auth: { type: "standard-webhooks", secret } });
  expect(errors).toEqual(
    isTaken ? undefined : [{ path: ["auth", "secret"], message: expect.stringContaining("base64") }],
  );
});
