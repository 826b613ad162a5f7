import { copyFileSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createKeyFile } from "../access/keyring.ts";
import { decodeJson } from "../mesh/format.ts";
import { keyLines, startFleet, startLoad, statusAt } from "../testkit/fleet.ts";
import { joinNats, natsUrl, OLD_NATS, startNats } from "../testkit/nats.ts";
import { askAsCi, jsonLines, readRecords, runPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";

const WITHIN_A_SECOND = { timeout: 1000 };
const AFTER_AN_ELECTION = { timeout: 45_000, interval: 200 };
const callers = { ci: { token: TOKEN, connections: ["*"] } };

/** Three secured NATS servers, two hosts and two gateways. */
async function startWholeFleet() {
  const [fleet, upstream] = await Promise.all([startFleet({ kind: "secured" }), startUpstream()]);
  const config = { callers, connections: { api: { ...upstream.connection, auth: { type: "bearer", token: "sk-1" } } } };
  const hosts = await Promise.all([fleet.host({ config }), fleet.host({ config })]);
  const gateways = await Promise.all([fleet.gateway({ args: ["--metrics", "127.0.0.1:0"] }), fleet.gateway()]);
  const statuses = (path: string, token?: string) =>
    Promise.all(gateways.map(({ gateway }) => statusAt(gateway, path, token)));
  return { fleet, upstream, config, hosts, gateways, statuses };
}

test("a change through either host, or to the deny file, is in force within a second", { retry: 1 }, async () => {
  const { upstream, hosts, gateways, statuses } = await startWholeFleet();
  const [first, second] = hosts;

  expect(await statuses("/c/new/")).toEqual([403, 403]);
  await first.owner.connections.create({
    name: "new",
    ...upstream.connection,
    auth: { type: "bearer", token: "sk-2" },
  });
  await expect.poll(() => statuses("/c/new/"), WITHIN_A_SECOND).toEqual([200, 200]);
  expect(upstream.seen.at(-1)?.headers.authorization).toBe("Bearer sk-2");
  const issued = await first.owner.tokens.create({ caller: "ci" });
  await expect.poll(() => statuses("/c/api/", issued.token), WITHIN_A_SECOND).toEqual([200, 200]);
  await second.owner.tokens.revoke(issued.id);
  await expect.poll(() => statuses("/c/api/", issued.token), WITHIN_A_SECOND).toEqual([401, 401]);

  const denyFile = join(gateways[0].folder, ".pcx/deny.txt");
  writeFileSync(denyFile, "caller ci\n");
  await expect.poll(() => statuses("/c/api/"), WITHIN_A_SECOND).toEqual([403, 200]);
  writeFileSync(denyFile, "");
  await expect.poll(() => statuses("/c/api/"), WITHIN_A_SECOND).toEqual([200, 200]);
});

test("two hosts and two gateways act as one", async () => {
  const { fleet, upstream, config, hosts, gateways, statuses } = await startWholeFleet();
  const [first, second] = hosts;
  expect((await first.owner.audit()).items).toMatchObject([{ reason: "apply to an empty store" }]);

  await first.owner.connections.create({ name: "new", ...upstream.connection });
  await expect.poll(() => statuses("/c/new/")).toEqual([200, 200]);

  // Of two conflicting changes exactly one wins, and two that do not conflict both do.
  for (let round = 0; round < 5; round++) {
    const { revision } = await second.owner.connections.get("new");
    const outcomes = await Promise.allSettled(
      hosts.map(({ owner }, index) =>
        owner.connections.update("new", { allow: [`GET /${round}/${index}`] }, { ifRevision: revision }),
      ),
    );
    const winner = outcomes.findIndex(({ status }) => status === "fulfilled");
    expect(outcomes[1 - winner]).toMatchObject({ reason: { code: "conflict" } });
    expect(await first.owner.connections.get("new")).toMatchObject({ allow: [`GET /${round}/${winner}`] });
  }
  await Promise.all(hosts.map(({ owner }, index) => owner.callers.create({ name: `made-${index}` })));
  expect((await second.owner.callers.list()).map(({ name }) => name)).toEqual(["ci", "made-0", "made-1"]);

  // Status and logs, through one host, show all.
  const listed = jsonLines((await runPcx(["status", "--json"], { cwd: second.folder })).stdout);
  const everyone = [...hosts, ...gateways].map(({ name }) => name).sort((a, b) => a.localeCompare(b));
  const healthy = { version: expect.any(String), ready: true, lag: 0, load: { open: 0 }, outbox: { dropped: 0 } };
  expect(listed).toMatchObject(everyone.map((name) => ({ name, ...healthy })));
  const logged = jsonLines((await runPcx(["logs", "--json"], { cwd: second.folder })).stdout);
  for (const { name } of gateways) expect(logged).toContainEqual(expect.objectContaining({ gateway: name }));
  expect(await second.owner.explain({ url: "/c/api/x", caller: "ci" })).toMatchObject({ verdict: "allowed" });

  // `private` opens the upstream's port on loopback, and none of pcx's or NATS's.
  const listeners = [...fleet.nats.urls, first.admin, second.admin, ...gateways.map(({ gateway }) => gateway)];
  const ports = [...listeners, gateways[0].metrics].map((url) => new URL(url).port);
  const inward = [...ports, 6222, 8222, 8223].map((port) => [
    `to-${port}`,
    { url: `http://127.0.0.1:${port}`, private: LOOPBACK },
  ]);
  await first.owner.apply({ callers, connections: { ...Object.fromEntries(inward), moved: upstream.connection } });
  await expect.poll(() => statuses("/c/moved/")).toEqual([200, 200]);
  for (const port of ports) {
    for (const { gateway } of gateways) {
      const refusal = { code: "denied", detail: expect.stringContaining("127.0.0.1") };
      expect((await askAsCi(gateway, `/c/to-${port}/healthz`)).body, port).toMatchObject(refusal);
    }
  }
  const verdictOn = async (port) => (await first.owner.explain({ url: `/c/to-${port}/`, caller: "ci" })).verdict;
  expect(await Promise.all([6222, 8222, 8223].map(verdictOn))).toEqual(["denied", "denied", "allowed"]);

  // A host that comes back with an old file reverts nothing.
  const { sequence } = await first.owner.status();
  await second.stop();
  const restarted = await fleet.host({ folder: second.folder, config });
  expect(await restarted.owner.status()).toMatchObject({ sequence });
  expect([await statuses("/c/api/"), await statuses("/c/moved/")].flat()).toEqual([403, 403, 200, 200]);
});

test("with all of NATS stopped no request fails, and afterwards each refusal is in the log once", async () => {
  const { fleet, hosts, gateways, statuses } = await startWholeFleet();
  const [steady, restarting] = gateways;
  const leaked = await hosts[0].owner.tokens.create({ caller: "ci" });
  await expect.poll(() => statuses("/c/api/", leaked.token)).toEqual([200, 200]);
  const refusals: unknown[] = [];
  async function refuse(gateway: string, path = "/c/other/", token = TOKEN) {
    const { status, headers } = await askAsCi(gateway, path, { headers: { authorization: `Bearer ${token}` } });
    if (status === 403) refusals.push(headers["pcx-request-id"]);
    return status;
  }
  async function refuseMany(...at: { gateway: string }[]) {
    for (let count = 0; count < 20; count++) for (const { gateway } of at) expect(await refuse(gateway)).toBe(403);
  }

  const steadyLoad = startLoad([steady.gateway], "/c/api/");
  const otherLoad = startLoad([restarting.gateway], "/c/api/");
  await refuseMany(...gateways);
  await Promise.all([refuseMany(...gateways), fleet.nats.stop("SIGKILL")]);
  await refuseMany(...gateways);
  await expect(hosts[0].owner.tokens.revoke(leaked.id)).rejects.toMatchObject({ code: "unavailable" });
  expect(await otherLoad.stop()).toEqual([200]);

  await restarting.stop("SIGKILL");
  const restarted = await fleet.gateway({ folder: restarting.folder });
  expect(await statusAt(restarted.gateway, "/c/api/")).toBe(200);
  await refuseMany(restarted);

  // The deny file stops a leak meanwhile, as a person on Windows would save it.
  const denyFile = join(restarted.folder, ".pcx/deny.txt");
  writeFileSync(denyFile, `\ufeff# leaked\r\n\r\nToken ${leaked.id}\r\n`);
  await expect.poll(() => refuse(restarted.gateway, "/c/api/", leaked.token)).toBe(403);
  expect(await statusAt(restarted.gateway, "/c/api/")).toBe(200);
  writeFileSync(denyFile, "caller ci\n");
  await expect.poll(() => refuse(restarted.gateway, "/c/api/")).toBe(403);
  writeFileSync(denyFile, "");
  await expect.poll(() => refuse(restarted.gateway, "/c/api/", leaked.token)).toBe(200);

  await fleet.nats.start();
  const waiting = async () => {
    const { processes } = await hosts[1].owner.status();
    return processes.filter(({ silentMs }) => silentMs < 1000).map(({ outbox }) => outbox.batches);
  };
  await steadyLoad.served(10);
  expect(await steadyLoad.stop()).toEqual([200]);
  await expect.poll(waiting, AFTER_AN_ELECTION).toEqual([0, 0, 0, 0]);
  const logged = await readRecords(hosts[1].owner, { denied: true });
  expect(logged.map(({ requestId }) => requestId).sort()).toEqual(refusals.sort());
});

test("a gateway catches up before it is ready, and refuses once it has been cut off for maxStale", async () => {
  const [fleet, upstream] = await Promise.all([startFleet(), startUpstream()]);
  const { owner } = await fleet.host({ config: { callers } });
  await owner.connections.create({ name: "old", ...upstream.connection });
  const earlier = await fleet.gateway();
  expect(await statusAt(earlier.gateway, "/c/old/")).toBe(200);
  await earlier.stop();

  await owner.connections.delete("old");
  await owner.connections.create({ name: "new", ...upstream.connection });
  const { gateway } = await fleet.gateway({ folder: earlier.folder, config: { maxStale: "2s" } });
  const statuses = () => Promise.all(["/c/old/", "/c/new/", "/readyz", "/healthz"].map((at) => statusAt(gateway, at)));
  expect(await statuses()).toEqual([403, 200, 200, 200]);

  await fleet.nats.stop("SIGKILL");
  expect(await statuses()).toEqual([403, 200, 200, 200]);
  await expect.poll(statuses).toEqual([503, 503, 503, 200]);
  expect((await askAsCi(gateway, "/c/new/")).body).toMatchObject({ detail: expect.stringContaining("maxStale") });
  await fleet.nats.start();
  await expect.poll(statuses).toEqual([403, 200, 200, 200]);
});

test("concurrency holds for the fleet, and a gateway that is cut off keeps its share", async () => {
  const held: ServerResponse[] = [];
  const [fleet, upstream] = await Promise.all([startFleet(), startUpstream((_, response) => held.push(response))]);
  const limits = { concurrency: 6, queue: "30s" };
  await fleet.host({ config: { callers, connections: { api: { ...upstream.connection, limits } } } });
  const [one, other] = await Promise.all([fleet.gateway(), fleet.gateway()]);
  const send = (to: { gateway: string }, path: string, count: number) =>
    Array.from({ length: count }, () => statusAt(to.gateway, `/c/api${path}`));
  const open = () => ["/one", "/other"].map((path) => held.filter(({ req }) => req.url === path).length);
  const answerAll = () => held.splice(0).map((response) => response.end());
  let mostAtOnce = 0;
  upstream.server.on("request", () => (mostAtOnce = Math.max(mostAtOnce, held.length)));

  // One gateway can use it all, and gives up half when the other wants it too.
  const sent = send(one, "/one", 60);
  await expect.poll(open).toEqual([6, 0]);
  sent.push(...send(other, "/other", 60));
  const turnOver = async () => {
    answerAll();
    await expect.poll(() => held.length).toBeGreaterThanOrEqual(6);
    return open();
  };
  await expect.poll(turnOver, { interval: 400 }).toEqual([3, 3]);

  // That was by permits. The shares that stand in for them follow a little later.
  const shares = new Map();
  const listener = await joinNats(fleet.nats, "gateway", "listener");
  listener.broadcast.subscribe("shares", (body, sender) => {
    for (const [, [, , , heldOpen]] of decodeJson(body).claims) shares.set(sender, heldOpen);
  });
  await expect.poll(() => [...shares.values()]).toEqual([3, 3]);
  await listener.close();

  await fleet.nats.stop("SIGKILL");
  for (const until = Date.now() + 2500; Date.now() < until; ) {
    expect(await turnOver()).toEqual([3, 3]);
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
  upstream.server.on("request", answerAll);
  answerAll();
  expect(new Set(await Promise.all(sent))).toEqual(new Set([200]));
  expect(mostAtOnce).toBe(6);
});

test("the key is rotated under load, once every process holds the new one", async () => {
  const [fleet, upstream] = await Promise.all([startFleet(), startUpstream()]);
  const connections = { api: { ...upstream.connection, auth: { type: "bearer", token: "sk-1" } } };
  const declared = { callers, connections, modules: { http: { settings: { note: "sk-3" } } } };
  const host = await fleet.host({ config: declared });
  const gateway = await fleet.gateway();
  await host.owner.workspaces.create("shop");
  const inShop = ["--workspace", "shop", "--url", upstream.url, "--auth", "bearer"];
  await runPcx(["connection", "create", "pay", ...inShop], { cwd: host.folder, input: "sk-2" });
  const load = startLoad([gateway.gateway], "/c/api/");
  await expect(host.owner.rotateKey()).rejects.toThrow("add a new one with `pcx key add`");

  // As an editor may leave it, with no line end.
  writeFileSync(join(host.folder, "key"), keyLines(host.folder).join());
  const { keyId } = JSON.parse((await runPcx(["key", "add", "key", "--json"], { cwd: host.folder })).stdout);
  await expect(host.owner.rotateKey()).rejects.toThrow(`is not in the key file of ${gateway.name}`);
  expect(await host.owner.secrets.list()).not.toMatchObject([{ keyId }]);

  copyFileSync(join(host.folder, "key"), join(gateway.folder, "key"));
  const rotated = await runPcx(["key", "rotate", "--json"], { cwd: host.folder });
  expect(JSON.parse(rotated.stdout)).toEqual({ keyId, secrets: 3, silent: [] });
  expect((await host.owner.audit({ limit: 1 })).items).toMatchObject([{ reason: `rotate to key ${keyId}` }]);
  for (const { folder } of [host, gateway]) writeFileSync(join(folder, "key"), `${keyLines(folder)[1]}\n`);
  const reported = async () => (await host.owner.status()).processes.map(({ keys, ready }) => [keys, ready]);
  await expect.poll(reported).toEqual(Array(2).fill([[keyId], true]));
  await load.served(10);
  expect(await load.stop()).toEqual([200]);
  expect(await host.owner.apply(declared as never)).toMatchObject({ changes: [] });

  await gateway.stop();
  expect(await statusAt((await fleet.gateway({ folder: gateway.folder })).gateway, "/c/api/")).toBe(200);
  expect(new Set(upstream.seen.map(({ headers }) => headers.authorization))).toEqual(new Set(["Bearer sk-1"]));
});

test("a process that cannot join says why in one line", async () => {
  const [fleet, stopped, noJetStream] = await Promise.all([
    startFleet({ kind: "secured" }),
    startNats(),
    startNats({ flags: [] }),
  ]);
  await stopped.stop();
  const connections = { api: { url: "https://api.example.org", auth: { type: "bearer", token: "sk-1" } } };
  const nobodyThere = fleet.launch("gateway", { args: ["--nats", natsUrl(stopped)], config: { nats: {} } });
  await fleet.host({ config: { connections } });
  const [otherKey, notAKey] = [scratchFolder(), scratchFolder()];
  createKeyFile(join(otherKey, "key"));
  writeFileSync(join(notAKey, "key"), "hunter2\n");
  const plain = (url: string) => ({ args: ["--nats", url], config: { nats: {} } });
  const wrongPassword = fleet.nats.urls[0]?.replace("://", "://gateway:hunter2@") as string;
  const tooOld = OLD_NATS && natsUrl(await startNats({ kind: "cluster", program: OLD_NATS }));

  const cases = [
    ["gateway", { args: ["--nats", wrongPassword, "--workers", "2"] }, "refused the credential; check it"],
    ["host", { args: ["--nats", natsUrl(fleet.nats, "gateway")] }, "use that host's own credential"],
    ["host", plain("http://me:hunter2@nats"), "must look like nats://HOST:4222"],
    ["host", plain(natsUrl(noJetStream)), "start it with --jetstream"],
    ["gateway", { folder: otherKey }, "use the key file that the store was made with"],
    ["host", { folder: notAKey }, "key:1 is not a key"],
    ...(tooOld ? [["host", plain(tooOld), "upgrade it"] as const] : []),
  ] as const;
  for (const [tier, placement, advice] of cases) {
    const { code, stderr } = await fleet.launch(tier, placement).exited;
    const lines = stderr.split("\n").filter((line) => line && !line.includes('"level":"info"'));
    expect({ code, lines }).toEqual({ code: 1, lines: [expect.stringContaining(advice)] });
    expect(stderr).not.toContain("hunter2");
  }
  const { code, stderr } = await nobodyThere.exited;
  expect([code, ...stderr.trim().split("\n")]).toEqual([
    1,
    expect.stringContaining("waiting for NATS"),
    expect.stringMatching(/^pcx: cannot reach the NATS server at 127.0.0.1:\d+ .* check the address/),
  ]);
});
