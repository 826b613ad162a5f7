import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "nats";
import { expect, onTestFinished, test, vi } from "vitest";
import { commit, readLog, recordingLog, startOutbox, startReplica, startScript } from "../../testkit/mesh.ts";
import { joinNats, natsOptions, natsUrl, openTestMesh, startNats } from "../../testkit/nats.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { ClusterConnection } from "./connection.ts";
import { parseServer } from "./servers.ts";

const GATEWAY = { tier: "gateway" };
const RECOVERY = { timeout: 45_000 };
const echo = (host, text) => host.requests.send(GATEWAY, Buffer.from(text), { timeoutMs: 30_000 }).then(String);

/** Calls `step` with 0, 1, 2 and so on until stopped, and keeps how each ended. */
function repeatEvery(step) {
  const outcomes = [];
  let isStopped = false;
  const ended = (async () => {
    while (!isStopped) {
      const outcome = step(outcomes.length).then(() => "done");
      outcomes.push(await outcome.catch((error) => error.code));
      await sleep(5);
    }
  })();
  return {
    outcomes,
    async succeeds() {
      const from = outcomes.length;
      await expect.poll(() => outcomes.slice(from).filter((one) => one === "done").length, RECOVERY).toBeGreaterThan(5);
    },
    stop() {
      isStopped = true;
      return ended;
    },
  };
}

test("under load, a cluster loses its leader and then every server; all resumes, and nothing is stored twice", async () => {
  const nats = await startNats({ kind: "secured" });
  const host = await joinNats(nats, "host");
  const gateway = await joinNats(nats, "gateway");
  const [replica, outbox] = [await startReplica({ mesh: gateway }), await startOutbox({ mesh: gateway })];
  const handled = [];
  await gateway.requests.serve(GATEWAY, async ({ body }) => {
    handled.push(`${body}`);
    return body;
  });
  const refusals = repeatEvery((n) => outbox.addDurably("refusals", { n }));
  const commits = repeatEvery((n) => commit(host, { counter: { value: n } }));
  const calls = repeatEvery((n) => echo(host, `${n}`));
  const loads = [refusals, commits, calls];
  const allSucceed = () => Promise.all(loads.map((load) => load.succeeds()));
  await allSucceed();

  const { account_details } = await nats.servers[0].monitor("jsz?streams=true");
  const streams = account_details.flatMap((account) => account.stream_detail ?? []);
  const { leader } = streams.find(({ name }) => name === "PCX_CONFIG").cluster;
  await nats.servers.find(({ name }) => name === leader).stop("SIGKILL");
  await allSucceed();
  await nats.stop("SIGKILL");
  await refusals.succeeds();
  await nats.start();
  await allSucceed();
  await Promise.all(loads.map((load) => load.stop()));

  await expect.poll(() => outbox.stats().batches, RECOVERY).toBe(0);
  expect(await readLog(host, "refusals")).toEqual({ records: refusals.outcomes.map((_, n) => ({ n })), dropped: 0 });
  const stored = (await host.config.read(0, 10_000)).map(({ changes }) => changes[0].after.value);
  await expect.poll(() => replica.get("counter").value).toBe(stored.at(-1));
  // Each outcome told the truth: done happened once, and a plain failure did not happen.
  for (const [{ outcomes }, happened] of [
    [commits, stored],
    [calls, handled.map(Number)],
  ]) {
    const certain = happened.filter((n) => outcomes[n] !== "outcome_unknown");
    expect(certain).toEqual(outcomes.flatMap((outcome, n) => (outcome === "done" ? [n] : [])));
    expect(new Set(happened).size).toBe(happened.length);
  }
}, 120_000);

test("NATS restarts while all is idle; a gateway started meanwhile serves its copy, and then follows within a second", {
  retry: 1,
}, async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  const folder = scratchFolder();
  await commit(host, { token: { value: "valid" } });
  const earlier = await startReplica({ mesh: await joinNats(nats, "gateway"), folder });
  await earlier.catchUp();
  await earlier.close();

  await nats.stop();
  const gateway = await openTestMesh(natsOptions(nats, "gateway", "restarted"));
  const replica = await startReplica({ mesh: gateway, folder });
  await gateway.requests.serve(GATEWAY, async ({ body }) => body);
  expect(replica.get("token")).toEqual({ value: "valid" });
  await expect(commit(host, {})).rejects.toMatchObject({ code: "unavailable" });

  await nats.start();
  await Promise.all([host.reached(), gateway.reached()]);
  await commit(host, { token: null });
  await expect.poll(() => replica.get("token"), { timeout: 1000 }).toBeUndefined();
  expect(await echo(host, "again")).toBe("again");
});

test("NATS comes back empty: the host makes a new store, the replica holds on, and the outbox ships to it", async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  const gateway = await joinNats(nats, "gateway");
  const [replica, outbox] = [await startReplica({ mesh: gateway }), await startOutbox({ mesh: gateway })];
  const lostStore = await host.storeId();
  await commit(host, { token: { value: "valid" } });
  outbox.add("refusals", { n: 0 });
  await Promise.all([replica.catchUp(), outbox.flush()]);

  await nats.stop();
  nats.servers[0].wipe();
  await outbox.addDurably("refusals", { n: 1 });
  await nats.start();
  await expect.poll(() => readLog(host, "refusals")).toEqual({ records: [{ n: 1 }], dropped: 0 });
  expect(await gateway.storeId()).not.toBe(lostStore);
  await expect(replica.catchUp()).rejects.toThrow(/the store is empty/);
  expect(replica.get("token")).toEqual({ value: "valid" });
});

test("a host that connects again uses its store without waiting for every stream", async () => {
  const nats = await startNats();
  const { log, lines } = recordingLog();
  const host = await openTestMesh({ ...natsOptions(nats, "host"), log });
  await host.reached();
  const client = await connect({ servers: nats.urls, reconnectTimeWait: 50, maxReconnectAttempts: -1 });
  onTestFinished(() => client.close());
  // A stream that cannot be made stands in for one that is slow to elect its leader.
  const { streams } = await client.jetstreamManager();
  const { config } = await streams.info("PCX_LOGS_USAGE");
  await streams.delete(config.name);
  await streams.add({ name: "IN_THE_WAY", subjects: config.subjects });

  await nats.stop();
  await nats.start();
  await expect.poll(() => host.state.put("memory", "key", Buffer.of())).toBeGreaterThan(0);
  await expect.poll(() => lines.join()).toMatch(/cannot make sure that NATS has every stream: .*PCX_LOGS_USAGE/);
  await expect.poll(() => streams.delete("IN_THE_WAY")).toBe(true);
  await expect.poll(() => streams.names().next()).toContain("PCX_LOGS_USAGE");
});

test("the server that was just lost is the last to be tried again", async () => {
  const urls = (await Promise.all([startNats(), startNats()])).flatMap((nats) => nats.urls);
  const servers = urls.map((url) => parseServer(url, {}));
  const connection = new ClusterConnection(servers, { role: "node", name: "node-1" }, recordingLog().log);
  onTestFinished(() => connection.close());
  for (let losses = 0, last: number; losses < 8; losses++) {
    const client = await vi.waitFor(() => connection.client(), RECOVERY);
    expect(client.info.port).not.toBe(last);
    last = client.info.port;
    await client.close();
  }
});

test("a batch is stored even if NATS says that the log ends before the last one", async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  const outbox = await startOutbox({ mesh: host });
  const ship = (n) => outbox.addDurably("refusals", { n }).then(outbox.flush);
  await ship(1);
  await ship(2);
  // After a partition, the old leader answers so for a moment. Here the log really does end there.
  const client = await connect({ servers: nats.urls });
  onTestFinished(() => client.close());
  const { streams } = await client.jetstreamManager();
  const { config } = await streams.info("PCX_LOGS_REFUSALS");
  const { subject, data } = await streams.getMessage(config.name, { seq: 1 });
  await streams.delete(config.name);
  await streams.add(config);
  await client.request(subject, data);

  await ship(3);
  expect((await readLog(host, "refusals")).records).toEqual([{ n: 1 }, { n: 3 }]);
});

test("a slow handler is waited for, and a killed one ends its request well before the deadline", async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  const server = `
    import { pino } from "pino";
    import { openNatsMesh } from "./dist/mesh/nats/open.js";
    const log = pino({ enabled: false });
    const mesh = await openNatsMesh({ servers: [process.argv[1]], name: "doomed", role: "gateway", log });
    await mesh.reached();
    await mesh.requests.serve({ tier: "gateway", name: "doomed" }, () => process.kill(process.pid, "SIGKILL"));`;
  startScript(server, natsUrl(nats));
  const gateway = await joinNats(nats, "gateway");
  await gateway.requests.serve(GATEWAY, ({ body }) => sleep(8000, body));

  const slow = echo(host, "slow");
  const send = () => host.requests.send({ ...GATEWAY, name: "doomed" }, Buffer.of(), { timeoutMs: 30_000 });
  await expect.poll(() => send().catch(({ code }) => code), RECOVERY).toBe("outcome_unknown");
  expect(await slow).toBe("slow");
});

test("a server that freezes fails calls in bounded time, and is used again when it thaws", async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  nats.servers[0].signal("SIGSTOP");
  // The signal takes a moment to stop every thread, and one of them may answer first.
  await expect.poll(() => host.config.head().catch(({ code }) => code), { timeout: 30_000 }).toBe("unavailable");
  nats.servers[0].signal("SIGCONT");
  await expect.poll(() => host.config.head()).toBe(0);
});

test("a small request and its reply are one message each", async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  await (await joinNats(nats, "gateway")).requests.serve(GATEWAY, async ({ body }) => body);
  const messages = async () => {
    const { connections } = await nats.servers[0].monitor("connz");
    return connections.reduce((sum, { in_msgs }) => sum + in_msgs, 0);
  };
  const before = await messages();
  for (let n = 0; n < 200; n++) await echo(host, "x".repeat(1000));
  // Health checks add a few.
  expect((await messages()) - before).toBeLessThan(2 * 200 + 20);
});

test("a host that loses its server uses a stream that has a leader, while the configuration's has none", async () => {
  const nats = await startNats({ kind: "cluster" });
  const [first, ...others] = nats.servers;
  await joinNats(nats, "host");
  // A stream that only the lost server holds stands in for one whose election lasts.
  const client = await connect({ servers: others[0].url });
  onTestFinished(() => client.close());
  const { streams } = await client.jetstreamManager();
  const leaderOf = async (name) => (await streams.info(name)).cluster.leader;
  const moveLeader = (name, { name: preferred }) =>
    vi.waitFor(async () => {
      if ((await leaderOf(name)) === preferred) return;
      await client.request(`$JS.API.STREAM.LEADER.STEPDOWN.${name}`, JSON.stringify({ placement: { preferred } }));
      expect(await leaderOf(name)).toBe(preferred);
    }, RECOVERY);
  await moveLeader("PCX_STATE_MEMORY", others[0]);
  await moveLeader("PCX_CONFIG", first);
  await streams.update("PCX_CONFIG", { num_replicas: 1 });
  await expect.poll(async () => (await streams.info("PCX_CONFIG")).cluster.replicas ?? [], RECOVERY).toEqual([]);
  const host = await openTestMesh({ ...natsOptions(nats, "host"), servers: [first.url] });
  await host.reached();

  await first.stop("SIGKILL");
  await expect.poll(() => host.state.put("memory", "key", Buffer.of())).toBeGreaterThan(0);
});
