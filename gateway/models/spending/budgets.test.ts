import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startFleet } from "../../../testkit/fleet.ts";
import { askAsCi, clientOf, startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { openAiAt, startProvider } from "../../../testkit/providers.ts";
import { tunnelTo } from "../../../testkit/tunnels.ts";

const A_CALL = 3050;
const tokenOf = (name: string) => `${name}-${TOKEN}`;
const caller = (name: string, keys: object) => ({
  [name]: { token: tokenOf(name), connections: ["*"], tools: ["*"], ...keys },
});

async function post(gateway: string, name: string, path: string, body: object | string, headers = {}) {
  const text = typeof body === "string" ? body : JSON.stringify({ messages: [], ...body });
  const asking = { method: "POST", body: text, headers: { authorization: `Bearer ${tokenOf(name)}`, ...headers } };
  return (await askAsCi(gateway, path, asking)).status;
}

/** The status by each way there is to ask for a model of the connection `ai`. */
function everyRoute(pcx, name: string, model: string) {
  const call = (tool, input) =>
    clientOf(pcx, tokenOf(name))
      .tools.call(tool, input)
      .then(
        () => 200,
        ({ code }) => (code === "denied" ? 403 : code),
      );
  return [
    () => post(pcx.gateway, name, "/c/ai/chat/completions", { model }),
    () => post(pcx.gateway, name, "/v1/chat/completions", { model: `ai/${model}` }),
    () => call("models.chat", { model: `ai/${model}`, prompt: "Hi" }),
    () => call("http.request", { connection: "ai", method: "POST", path: "/chat/completions", body: { model } }),
  ];
}

async function inTurn(asks: (() => Promise<unknown>)[]) {
  const outcomes = [];
  for (const ask of asks) outcomes.push(await ask());
  return outcomes;
}

test("an intercepted call is held to its caller's models and budget", async () => {
  const { connection } = await startProvider("openai");
  const limited = caller("agent", { models: ["ai/small"], budget: { tokens: A_CALL, per: "day" } });
  const { gateway } = await startPcx({ connections: { ai: connection }, callers: limited });
  const { host, pathname } = new URL(connection.url);
  const tunnel = await tunnelTo(gateway, host, { token: tokenOf("agent") });
  const ask = (model: string) => () =>
    tunnel.ask(join(pathname, "chat/completions"), { method: "POST", body: JSON.stringify({ model, messages: [] }) });
  expect(await inTurn([ask("large"), ask("small"), ask("small")])).toMatchObject([
    { status: 403, text: expect.stringContaining("models") },
    { status: 200 },
    { status: 403, text: expect.stringContaining("budget") },
  ]);
});

test("a list of models holds on every route, and what cannot be read does not get past it", async () => {
  const { connection, requests } = await startProvider("openai");
  const pcx = await startPcx({
    connections: { ai: { ...connection, allow: ["* /**"] }, few: { ...connection, models: ["large"] } },
    aliases: { smart: ["ai/large"], other: ["ai/large", "ai/small"] },
    callers: { ...caller("narrow", { models: ["ai/sm*", "smart"] }), ...caller("free", {}) },
  });
  expect(await inTurn(everyRoute(pcx, "narrow", "small"))).toEqual([200, 200, 200, 200]);
  expect(await inTurn(everyRoute(pcx, "narrow", "large"))).toEqual([403, 403, 403, 403]);
  for (const model of ["smart", "other"])
    expect(await post(pcx.gateway, "narrow", "/v1/chat/completions", { model })).toBe(200);
  expect(requests.splice(0).map(({ model }) => model)).toEqual([...Array(4).fill("small"), "large", "small"]);
  const listed = await openAiAt(`${pcx.gateway}/v1`, tokenOf("narrow")).models.list();
  expect(listed.data.map(({ id }) => id)).toEqual(["other", "smart", "ai/small"]);

  const unclear = [
    ["/chat/completions", {}],
    ["/chat/completions", "model=small"],
    ["/chat/completions", '{"model":"large","mod\\u0065l":"small"}'],
    ["/chat/completions", { model: "small", Model: "large" }],
    ["/chat/completions", { model: "small", models: ["large"] }],
    ["/chat/completions", { model: "small" }, { "content-encoding": "gzip" }],
    ["/batches", { model: "small" }],
    ["/deployments/large/chat/completions", { model: "small" }],
  ];
  const statuses = (name) =>
    inTurn(
      unclear.map(
        ([path, ...rest]) =>
          () =>
            post(pcx.gateway, name, `/c/ai${path}`, ...rest),
      ),
    );
  expect(new Set(await statuses("narrow"))).toEqual(new Set([403]));
  const upgrade = { authorization: `Bearer ${tokenOf("narrow")}`, connection: "Upgrade", upgrade: "websocket" };
  // Codex falls back to HTTP at once on 426 alone.
  expect((await pcx.ask("/c/ai/responses", { headers: upgrade })).status).toBe(426);
  expect((await pcx.ask("/c/ai/realtime", { headers: upgrade })).status).toBe(403);
  expect(requests).toEqual([]);
  expect(new Set(await statuses("free"))).toEqual(new Set([200]));
  const onFew = (model) => post(pcx.gateway, "free", "/c/few/chat/completions", { model });
  expect([await onFew("small"), await onFew("large")]).toEqual([403, 200]);
  expect((await pcx.records({ denied: true })).map(({ rule }) => rule)).toEqual(Array(15).fill("models"));
});

test("budgets hold on every route and across a crash, and sums outlive the log", async () => {
  const { connection } = await startProvider("openai");
  const priced = { ...connection, prices: { small: { input: 0, output: 25_000 } } };
  const config = {
    connections: { ai: priced, capped: { ...connection, budget: { tokens: 1, per: "month" } } },
    aliases: { any: ["capped/small", "ai/small"] },
    callers: {
      ...caller("tokens", { budget: { tokens: 4 * A_CALL, per: "month" } }),
      ...caller("money", { budget: [{ usd: 2, per: "month" }] }),
      ...caller("free", {}),
    },
  };
  const pcx = await startPcx(config);
  const routes = everyRoute(pcx, "tokens", "small");
  expect(await inTurn([...routes, ...routes])).toEqual([200, 200, 200, 200, 403, 403, 403, 403]);
  expect(await inTurn(everyRoute(pcx, "money", "unpriced"))).toEqual([403, 403, 403, 403]);
  expect(await post(pcx.gateway, "money", "/c/ai/images/generations", { model: "small" })).toBe(403);
  expect(await inTurn(everyRoute(pcx, "money", "small"))).toEqual([200, 200, 403, 403]);
  await inTurn(Array(2).fill(() => post(pcx.gateway, "free", "/v1/chat/completions", { model: "any" })));
  const sums = [
    { caller: "free", connection: "ai", calls: 1 },
    { caller: "free", connection: "capped", calls: 1, cost: null },
    { caller: "money", calls: 2, cost: 2 },
    { caller: "tokens", calls: 4, cost: 4 },
  ];
  await expect.poll(() => pcx.owner.usage()).toMatchObject(sums);

  await pcx.stop("SIGKILL");
  const callers = {
    ...config.callers,
    ...caller("free", { budget: { tokens: 2 * A_CALL, per: "month" } }),
    ...caller("new", {}),
  };
  const again = await startPcx({ ...config, callers, log: { retention: { age: "1s" } } }, { folder: pcx.folder });
  const ask = (name) => post(again.gateway, name, "/c/ai/chat/completions", { model: "small" });
  await expect.poll(() => again.records({ usage: true })).toEqual([]);
  expect(await again.owner.usage()).toMatchObject(sums);
  expect(await inTurn(["tokens", "money", "free", "new"].map((name) => () => ask(name)))).toEqual([403, 403, 403, 200]);
});

test("gateways share a budget, and cut off from NATS each keeps to its share, also after a restart", {
  timeout: 90_000,
}, async () => {
  const [fleet, { connection }] = await Promise.all([startFleet({ kind: "secured" }), startProvider("openai")]);
  const budget = (calls) => ({ budget: { tokens: calls * A_CALL, per: "month" } });
  const callers = { ...caller("shared", budget(2)), ...caller("apart", budget(4)) };
  const { owner } = await fleet.host({ config: { connections: { ai: connection }, callers } });
  const [one, two] = await Promise.all([fleet.gateway(), fleet.gateway()]);
  const ask = ({ gateway }, name, model = "small") => post(gateway, name, "/c/ai/chat/completions", { model });
  // A call that the provider turns away costs nothing, and so shows the verdict without changing it.
  const isOpen = async (at, name) => (await ask(at, name, "picky")) !== 403;

  expect(await inTurn(Array(3).fill(() => ask(one, "shared")))).toEqual([200, 200, 403]);
  await expect.poll(() => isOpen(two, "shared")).toBe(false);
  expect(await owner.usage({ model: "small" })).toMatchObject([{ calls: 2 }]);

  await expect.poll(() => knownFleetSize(two.folder)).toBe(2);
  await fleet.nats.stop("SIGKILL");
  expect(await inTurn(Array(2).fill(() => ask(two, "apart")))).toEqual([200, 200]);
  await expect.poll(() => isOpen(two, "apart"), { interval: 300 }).toBe(false);
  await two.stop();
  const back = await fleet.gateway({ folder: two.folder });
  expect([await isOpen(back, "shared"), await isOpen(back, "apart"), await isOpen(one, "apart")]).toEqual([
    false,
    false,
    true,
  ]);

  await fleet.nats.start();
  await expect.poll(() => isOpen(back, "apart"), { interval: 300 }).toBe(true);
  expect(await owner.usage({ model: "small", by: "" })).toMatchObject([{ calls: 4 }]);
});

function knownFleetSize(folder: string) {
  const file = readdirSync(folder, { recursive: true }).find((path) => path.endsWith("fleet-size"));
  return file && Number(readFileSync(join(folder, file), "utf8"));
}
