import { expect, test } from "vitest";
import { digestToken } from "../../../access/tokens.ts";
import { Manifest } from "../../../proto/config/manifest.ts";
import { MAX_EXPORTS } from "../../../proto/telemetry/export.ts";
import { parse } from "../../../proto/validation.ts";
import { metricAt, startFleet } from "../../../testkit/fleet.ts";
import { as, BEARER, KEY, tokenOf, withTokens } from "../../../testkit/gateway.ts";
import { missingFrom, startLogReceiver } from "../../../testkit/log-receiver.ts";
import { askAsCi, clientOf, startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const PATIENTLY = { timeout: 60_000 };
const ALL_LOGS = ["denied", "audit", "traffic", "calls", "usage"];
const CONNECTIONS = { c: { url: "https://collector.example.com" } };

const isTaken = (exports: object): boolean => Manifest.safeParse({ connections: CONNECTIONS, exports }).success;

/** Resolves with the ids of the requests. */
async function refuse(gateway: string, count: number): Promise<string[]> {
  const answers = await Promise.all(Array.from({ length: count }, () => askAsCi(gateway, "/c/unknown/")));
  for (const { status } of answers) expect(status).toBe(403);
  return answers.map(({ headers }) => headers["pcx-request-id"] as string);
}

test("every log arrives in both formats, with no secret, none of an export's own, and no other workspace's", async () => {
  const usage = { prompt_tokens: 1, completion_tokens: 1, cost: 1 };
  const api = await startUpstream((_, response) =>
    response.setHeader("content-type", "application/json").end(JSON.stringify({ choices: [], usage })),
  );
  const receiver = await startLogReceiver();
  const collector = { ...receiver.connection, auth: BEARER };
  const config = {
    connections: { collector, llm: { ...api.connection, provider: "openrouter", auth: { token: KEY } } },
    callers: { ci: { token: TOKEN, connections: ["llm"], tools: ["http.request"] } },
    exports: {
      siem: { connection: "collector", logs: ALL_LOGS },
      lake: { connection: "collector", path: "/lake?x=1", format: "JSONL", compression: "gzip", logs: ALL_LOGS },
    },
    workspaces: {
      shop: {
        connections: { collector },
        callers: withTokens({ till: {}, boss: { kind: "person", role: "admin" } }),
        exports: { own: { connection: "collector", path: "/shop", logs: ALL_LOGS } },
      },
    },
  };
  const pcx = await startPcx(config);
  await pcx.ask("/c/llm/chat/completions", { method: "POST", body: '{"model":"small"}' });
  await clientOf(pcx, TOKEN).tools.call("http.request", { connection: "llm", method: "GET", path: "/models" });
  await refuse(pcx.gateway, 1);
  await pcx.ask("/c/collector/", as("till"));

  const described = (path: string) =>
    receiver
      .at(path)
      .flatMap(({ log, caller }) => (log === "audit" ? [] : `${log} ${caller}`))
      .sort();
  const all = ["calls ci", "denied ci", "denied till", "traffic ci", "traffic ci", "usage ci"];
  await expect
    .poll(() => ["/v1/logs", "/lake?x=1", "/shop"].map(described), PATIENTLY)
    .toEqual([all, all, ["denied till"]]);
  const byId = (path: string) => Object.fromEntries(receiver.at(path).map((record) => [record.id, record]));
  await expect.poll(() => byId("/lake?x=1")).toEqual(byId("/v1/logs"));
  await expect.poll(() => receiver.at("/shop").map(({ kind }) => kind)).toContain("token");
  expect(new Set(receiver.at("/shop").map(({ workspace }) => workspace))).toEqual(new Set(["shop"]));
  expect(receiver.at("/v1/logs")).toContainEqual(
    expect.objectContaining({ log: "audit", author: "pcx.yaml", action: "create", kind: "connection", name: "llm" }),
  );
  for (const secret of [KEY, TOKEN, digestToken(TOKEN).hash])
    expect(JSON.stringify(receiver.at("/v1/logs"))).not.toContain(secret);
  expect(receiver.seen[0].headers.authorization).toBe(`Bearer ${KEY}`);
  const seenByBoss = await clientOf(pcx, tokenOf("boss")).status();
  expect(seenByBoss.exports.map((feed) => feed.export)).toEqual(ALL_LOGS.map(() => "own"));

  // Its own requests are logged, and the cursor passes them without sending.
  await expect.poll(async () => (await pcx.records({ caller: "(export)" })).length).toBe(receiver.seen.length);
  await expect.poll(async () => (await pcx.owner.status()).exports.filter(({ lagMs }) => lagMs > 0)).toEqual([]);
  expect(described("/v1/logs")).toEqual(all);

  receiver.status = 503;
  const held = await refuse(pcx.gateway, 5);
  await expect.poll(() => metricAt(pcx.metrics, "pcx_export_lag_seconds"), PATIENTLY).toBeGreaterThan(1);
  const { stdout } = await pcx.cli(["status"]);
  expect(stdout).toMatch(/^siem +denied +failing +\d+s +2 +0$/m);
  expect(stdout).toMatch(/^siem denied: failing since .*: connection collector answered 503/m);

  await pcx.stop("SIGKILL");
  receiver.status = 200;
  await startPcx({ ...config, exports: { siem: config.exports.siem } }, { folder: pcx.folder });
  await expect.poll(() => missingFrom(receiver.at("/v1/logs"), held), PATIENTLY).toEqual([]);
  expect(described("/v1/logs")).toHaveLength(all.length + held.length);
  expect(missingFrom(receiver.at("/lake?x=1"), held)).toEqual(held);
});

test("only pcx and a caller of the file that names it may use a receiver's connection, and no admin can move it", async () => {
  const [receiver, other] = [await startLogReceiver(), await startUpstream()];
  const collector = { ...receiver.connection, auth: BEARER, confirm: ["POST /**"], limits: { concurrency: 1 } };
  const pcx = await startPcx({
    tracing: { workspace: "shop", connection: "collector", sample: 1 },
    workspaces: {
      shop: {
        connections: { collector, other: other.connection },
        exports: { siem: { connection: "collector", logs: ["denied"] } },
        callers: withTokens({
          wild: { connections: ["*"] },
          named: { connections: ["collector"] },
          boss: { kind: "person", role: "admin" },
        }),
      },
    },
  });
  const { callers, connections, tokens } = clientOf(pcx, tokenOf("boss"));
  await callers.create({ name: "granted", connections: ["collector"] });
  const granted = { headers: { authorization: `Bearer ${(await tokens.create({ caller: "granted" })).token}` } };
  for (const sender of [as("wild"), as("boss"), granted]) {
    const refusal = { status: 403, text: expect.stringContaining("is reserved for exports") };
    await expect.poll(() => pcx.ask("/c/collector/", sender)).toMatchObject(refusal);
  }
  expect(await pcx.ask("/c/other/", as("wild"))).toMatchObject({ status: 200 });
  expect(await pcx.ask("/c/collector/", as("named"))).toMatchObject({ status: 200 });
  for (const change of [
    () => connections.update("collector", { url: other.url }),
    () => connections.delete("collector"),
  ])
    await expect(change()).rejects.toThrow("is declared in pcx.yaml");

  // Nobody is asked to confirm pcx's own requests.
  const refused = () =>
    new Set(receiver.at("/v1/logs").flatMap(({ rule, caller }) => (rule === "reserved" ? caller : [])));
  await expect.poll(refused, PATIENTLY).toEqual(new Set(["wild", "boss", "granted"]));
  await expect.poll(() => receiver.at("/v1/traces"), PATIENTLY).not.toEqual([]);
});

test.for([
  ["exports.siem.connection: names the connection c; declare it", { connections: {} }],
  ["whose template any admin could extend", { connections: { c: { extends: "plain" } } }],
  [
    "modules.m.mcp.connection: names c, which is reserved for exports",
    { modules: { m: { mcp: { connection: "c" } } } },
  ],
] as const)("a receiver's connection is refused with: %s", ([why, more]) => {
  const file = {
    templates: { plain: CONNECTIONS.c },
    connections: CONNECTIONS,
    exports: { siem: { connection: "c" } },
  };
  expect(() => parse(Manifest, { ...file, ...more })).toThrow(why);
});

test("on a mesh, another host goes on from the cursor of one that is killed", async () => {
  const [fleet, receiver] = await Promise.all([startFleet(), startLogReceiver()]);
  const config = {
    connections: { collector: receiver.connection },
    callers: { ci: { token: TOKEN } },
    exports: { siem: { connection: "collector", logs: ["denied"] } },
  };
  const first = await fleet.host({ config });
  const { gateway } = await fleet.gateway();
  const ids = await refuse(gateway, 20);
  await expect.poll(async () => (await first.owner.tokens.list())[0].lastUsedAt, PATIENTLY).toBeDefined();
  // It is sending before there is another.
  await expect.poll(async () => (await first.owner.status()).exports, PATIENTLY).toMatchObject([{ sent: 20 }]);
  const second = await fleet.host();

  receiver.status = 503;
  ids.push(...(await refuse(gateway, 20)));
  await expect.poll(async () => (await second.owner.status()).exports[0].problem?.detail, PATIENTLY).toContain("503");
  await first.stop("SIGKILL");
  receiver.status = 200;
  ids.push(...(await refuse(gateway, 20)));

  await expect
    .poll(async () => (await second.owner.status()).exports, PATIENTLY)
    .toMatchObject([{ sent: 60, lagMs: 0 }]);
  expect(missingFrom(receiver.at("/v1/logs"), ids)).toEqual([]);
  expect(new Set(receiver.at("/v1/logs").map(({ id }) => id)).size).toBe(60);
});

test.for([
  [{ logs: ["modules"] }, { logs: ["Usage"] }],
  [{ logs: ["audit", "audit"] }, { logs: ["audit"] }],
  [{ logs: [] }, {}],
  [{ path: "v1/logs" }, { path: "/v1/logs" }],
  [{ path: "/a b" }, { path: "/a%20b?c=d" }],
  [{ since: "2027-01-31T09:00" }, { since: "2027-01-31T09:00Z" }],
])("an export with %j is refused, and one with %j is taken", (specs) => {
  expect(specs.map((spec) => isTaken({ siem: { connection: "c", ...spec } }))).toEqual([false, true]);
});

test("a workspace may have only so many exports", () => {
  const exportsOf = (length: number) => Object.fromEntries(Array.from({ length }, (_, n) => [n, { connection: "c" }]));
  expect(isTaken(exportsOf(MAX_EXPORTS))).toBe(true);
  expect(isTaken(exportsOf(MAX_EXPORTS + 1))).toBe(false);
});
