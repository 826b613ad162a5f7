import { connect } from "nats";
import { expect, onTestFinished, test } from "vitest";
import { makeCertificate } from "../../testkit/certificates.ts";
import { commit, recordingLog } from "../../testkit/mesh.ts";
import { joinNats, natsOptions, natsUrl, OLD_NATS, openTestMesh, startNats } from "../../testkit/nats.ts";

/** How `reached` fails with these options, which is also the one line that is logged. */
async function refusal(nats, changes = {}, timeoutMs = undefined) {
  const { log, lines } = recordingLog();
  const mesh = await openTestMesh({ ...natsOptions(nats, changes.role ?? "host"), log, ...changes });
  const error = await mesh.reached(timeoutMs).catch((failure) => failure);
  await expect(mesh.config.head()).rejects.toMatchObject({ code: "unavailable" });
  await mesh.close();
  expect(lines).toEqual([error.message]);
  return `${error.code}: ${error.message}`;
}

test("it opens while NATS is down, says so once, and connects when NATS comes", async () => {
  const nats = await startNats();
  await nats.stop();
  expect(await refusal(nats, {}, 1200)).toMatch(/^unavailable: cannot reach .*127.0.0.1:\d+ .*check the address/);

  const mesh = await openTestMesh(natsOptions(nats, "host"));
  expect(mesh.addresses()).toEqual([{ host: "127.0.0.1", port: nats.servers[0].port }]);
  await Promise.all([mesh.reached(), nats.start()]);
  expect(await commit(mesh, {})).toMatchObject({ sequence: 1 });
});

test("a gateway waits for a host to make the streams", async () => {
  const nats = await startNats();
  expect(await refusal(nats, { role: "gateway" }, 1000)).toMatch(/^unavailable: .*start pcx host/);
  const gateway = await openTestMesh(natsOptions(nats, "gateway"));
  const [host] = await Promise.all([joinNats(nats, "host"), gateway.reached()]);
  expect(await gateway.storeId()).toBe(await host.storeId());
});

test("a node on another server of a cluster serves what was sent before its goodbye was heard", async () => {
  const nats = await startNats({ kind: "cluster" });
  await joinNats(nats, "host", "first");
  const join = (role, server: number) => openTestMesh({ ...natsOptions(nats, role), servers: [nats.urls[server]] });
  const [host, node] = await Promise.all([join("host", 0), join("node", 1)]);
  await Promise.all([host.reached(), node.reached()]);
  const at = { tier: "node", name: "node-1" } as const;
  let hasLeft = false;
  host.broadcast.subscribe("presence", () => (hasLeft = true));
  const stop = await node.requests.serve(at, async ({ body }) => body);
  const send = () => host.requests.send(at, Buffer.from("done"), { timeoutMs: 20_000 }).then(String, String);
  await expect.poll(send).toBe("done");

  node.broadcast.publish("presence", Buffer.of());
  const [stopped, sent] = [stop(), []];
  for (; !hasLeft; await new Promise(setImmediate)) sent.push(send());
  await new Promise(setImmediate);
  sent.push(send());
  expect(new Set(await Promise.all(sent))).toEqual(new Set(["done"]));
  await stopped;
  await expect.poll(send).toContain("the node node-1 is not taking requests");
});

test("an address that does not parse is refused without being quoted, and a plain one is taken", async () => {
  const nats = await startNats();
  const address = `127.0.0.1:${nats.servers[0].port}`;
  const open = (url) => openTestMesh({ ...natsOptions(nats, "host"), servers: [url] });
  for (const url of [`http://${address}`, `nats://u:se/cret@${address}`, `nats://${address}x`, ""]) {
    await expect(open(url)).rejects.toThrow(/^a NATS address must look like .* with any password percent-encoded$/);
  }
  await (await open(` ${address}, NATS://${address}/ `)).reached();
});

test("a server with no JetStream, or no TLS when TLS is asked for, is refused", async () => {
  expect(await refusal(await startNats({ flags: [] }))).toMatch(/^invalid: .*start it with --jetstream/);
  expect(await refusal(await startNats(), { tls: {} })).toMatch(/^tls_failed: .*does not offer TLS/);
});

test("a 2.9 server is refused in a cluster, and taken alone", async (context) => {
  context.skip(!OLD_NATS, "needs Debian's nats-server, which testkit/get-tools.sh fetches where apt can");
  const cluster = await startNats({ kind: "cluster", program: OLD_NATS, flags: [] });
  expect(await refusal(cluster)).toMatch(/^invalid: .*is version 2\.9\.\d+; upgrade it/);
  await joinNats(await startNats({ program: OLD_NATS }), "host");
});

test("a store in a newer format is refused, and nothing is added to it", async () => {
  const nats = await startNats();
  const client = await connect({ servers: nats.urls });
  onTestFinished(() => client.close());
  const { streams } = await client.jetstreamManager();
  await streams.add({ name: "PCX_CONFIG", subjects: ["pcx.config.>"], description: "pcx format 3, store s" });
  expect(await refusal(nats)).toMatch(/^invalid: .*in format 3.*run the newer pcx/);
  expect(await streams.names().next()).toEqual(["PCX_CONFIG"]);

  await streams.update("PCX_CONFIG", { description: "pcx format 1, store s" });
  expect(await (await joinNats(nats, "host")).storeId()).toBe("s");
});

test("a message that pcx did not write is no part of the configuration", async () => {
  const nats = await startNats();
  const host = await joinNats(nats, "host");
  const client = await connect({ servers: nats.urls });
  onTestFinished(() => client.close());
  const commits = [];
  for (const key of ["a", "b"]) {
    commits.push(await commit(host, { [key]: { value: 1 } }));
    await client.request("pcx.config.commits", Buffer.from('{"sequence":9}'));
  }
  expect([await host.config.head(), await host.config.read(0, 10)]).toEqual([2, commits]);
  expect(await host.config.read(1, 1)).toEqual(commits.slice(1));
});

test("the deployed cluster takes only the right credential and authority, and keeps three copies", async () => {
  const nats = await startNats({ kind: "secured" });
  const { credentials: gateway } = natsOptions(nats, "gateway");
  const attempts = [
    [{ credentials: undefined }, /^unauthenticated: .*needs a credential/],
    [{ credentials: { user: "host", password: "wrong" } }, /^unauthenticated: .*refused the credential/],
    [{ credentials: gateway }, /^denied: .*use that host's own credential/],
    [{ role: "node", name: "node-2" }, /^denied: .*act as the node node-2/],
    [{ tls: { ca: makeCertificate(["127.0.0.1"]).ca } }, /^tls_failed: .*check the CA/],
  ];
  for (const [changes, words] of attempts) expect(await refusal(nats, changes)).toMatch(words);

  const servers = natsUrl(nats).split(",").slice(0, 1);
  const mesh = await openTestMesh({ ...natsOptions(nats, "host"), servers, credentials: undefined });
  await mesh.reached(45_000);
  const ports = (list) => list.map(({ port }) => port).sort();
  await expect.poll(() => ports(mesh.addresses())).toEqual(ports(nats.servers));
  const { account_details } = await nats.servers[0].monitor("jsz?streams=true&config=true");
  const streams = account_details.flatMap((account) => account.stream_detail ?? []);
  expect(new Set(streams.map(({ config }) => config.num_replicas))).toEqual(new Set([3]));
});
