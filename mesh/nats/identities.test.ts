// deploy/nats/identities.conf, tried with plain clients as well as through the mesh, which would not ask.
import { connect } from "nats";
import { expect, onTestFinished, test } from "vitest";
import { commit, readLog } from "../../testkit/mesh.ts";
import { joinNats, startNats } from "../../testkit/nats.ts";

const USERS = ["host", "gateway", "node-1", "node-2"];

/** Who may use each subject. The server must refuse everyone else. */
const RIGHTS = {
  publish: {
    "pcx.config.other": ["host"],
    "pcx.parts.other": ["host"],
    "pcx.state.secrets.kYQ": ["host"],
    "pcx.state.tokens.kYQ": ["host", "gateway"],
    "pcx.state.events.kYQ": ["host", "gateway"],
    "pcx.state.memory.kYQ": ["host"],
    "pcx.blobs.other": ["host"],
    "pcx.hints.config": ["host"],
    "pcx.logs.refusals.other": ["host", "gateway"],
    "pcx.marks.refusals.other": ["host", "gateway"],
    "$JS.API.STREAM.MSG.GET.PCX_CONFIG": ["host", "gateway"],
    "$JS.API.STREAM.MSG.GET.PCX_STATE_SECRETS": ["host", "gateway"],
    "$JS.API.STREAM.MSG.GET.PCX_STATE_MEMORY": ["host"],
    "$JS.API.STREAM.MSG.GET.PCX_LOGS_CALLS": ["host"],
    "$JS.API.STREAM.INFO.PCX_STATE_SECRETS": ["host", "gateway"],
    "$JS.API.STREAM.INFO.PCX_STATE_MEMORY": ["host"],
    "$JS.API.STREAM.CREATE.OTHER": ["host"],
    "$JS.API.STREAM.UPDATE.PCX_CONFIG": ["host"],
    "$JS.API.STREAM.PURGE.PCX_LOGS_CALLS": ["host"],
    "$JS.API.STREAM.DELETE.PCX_CONFIG": [],
    "$JS.API.CONSUMER.CREATE.PCX_STATE_SECRETS": [],
    "pcx.to.node.node-1.calls.open.host.host-1": ["host"],
    "pcx.to.node.node-1.calls.open.gateway.gateway-1": [],
    "pcx.to.node.node-1.calls.open.node.node-2": [],
    "pcx.to.gateway.~.calls.open.host.host-1": ["host"],
    "pcx.to.gateway.~.calls.open.node.node-1": [],
    "pcx.to.host.~.calls.open.node.node-1": [],
    "pcx.to.host.host-1.line.x.gateway.gateway-1": ["gateway"],
    "pcx.to.host.host-1.line.x.node.node-1": ["node-1"],
    "pcx.to.store.~.calls.open.node.node-1": ["node-1"],
    "pcx.broadcast.presence.node.node-1": ["node-1"],
    "pcx.broadcast.shares.node.node-1": [],
    "pcx.broadcast.shares.gateway.gateway-1": ["gateway"],
  },
  subscribe: {
    ">": [],
    "pcx.state.>": [],
    "pcx.to.node.*.>": [],
    "pcx.to.node.node-1.>": ["node-1"],
    "pcx.to.gateway.>": ["gateway"],
    "pcx.to.host.>": ["host"],
    "pcx.to.store.>": ["host"],
    "$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.*": ["host", "gateway"],
    "pcx.broadcast.presence.node.node-1": ["host", "gateway", "node-1"],
  },
};

async function refusedTo(user, { urls, security }) {
  const tls = { ca: security.ca, host: "127.0.0.1" };
  const client = await connect({ servers: urls[0], tls, user, pass: security.passwords[user] });
  onTestFinished(() => client.close());
  const statuses = client.status();
  for (const subject of Object.keys(RIGHTS.publish)) client.publish(subject);
  for (const subject of Object.keys(RIGHTS.subscribe)) client.subscribe(subject, { callback: () => {} });
  client.publish("the.end");

  const refused = { publish: [], subscribe: [] };
  for await (const { permissionContext: context } of statuses) {
    if (context?.subject === "the.end") break;
    if (context) refused[context.operation === "publish" ? "publish" : "subscribe"].push(context.subject);
  }
  return refused;
}

test("each identity can use its own subjects and no others", async () => {
  const nats = await startNats({ kind: "secured" });
  for (const user of USERS) {
    const others = (rights) => Object.keys(rights).filter((subject) => !rights[subject].includes(user));
    const expected = { publish: others(RIGHTS.publish), subscribe: others(RIGHTS.subscribe) };
    expect(await refusedTo(user, nats), user).toEqual(expected);
  }
});

test("a node reads packages, takes its own calls and writes its own reports; a gateway changes nothing", async () => {
  const nats = await startNats({ kind: "secured" });
  const host = await joinNats(nats, "host");
  const [gateway, node, neighbour] = await Promise.all(
    [["gateway"], ["node", "node-1"], ["node", "node-2"]].map((who) => joinNats(nats, ...who)),
  );
  const denied = (promise) => expect(promise).rejects.toMatchObject({ code: "denied" });
  const bytes = Buffer.alloc(1_500_000, "package");
  const hash = await host.blobs.put(bytes);
  await host.state.put("secrets", "s", Buffer.from("sealed"));
  await commit(host, {});

  expect(bytes.equals(await node.blobs.get(hash))).toBe(true);
  expect(await node.blobs.get("0".repeat(64))).toBeUndefined();
  await denied(node.blobs.put(Buffer.from("other")));
  await denied(node.blobs.delete(hash));
  await denied(node.config.head());
  await denied(node.state.get("secrets", "s"));
  expect(`${(await gateway.state.get("secrets", "s")).value}`).toBe("sealed");
  await gateway.state.put("tokens", "t", Buffer.from("sealed"), 0);
  expect(`${(await gateway.state.get("tokens", "t")).value}`).toBe("sealed");
  for (const bucket of ["secrets", "tokens", "usage"]) expect(await gateway.state.get(bucket, "none")).toBeUndefined();
  expect(await gateway.config.loadSnapshot()).toBeUndefined();
  await denied(gateway.state.put("secrets", "s", Buffer.from("other")));
  await denied(commit(gateway, {}));
  expect(await gateway.config.head()).toBe(1);

  const batch = (sequence) => ({ source: "s", sequence, at: 1, count: 1, dropped: 0, blocks: Buffer.from("{}\n") });
  await neighbour.logs.append("modules", batch(9));
  await node.logs.append("modules", batch(1));
  await denied(node.logs.append("refusals", batch(1)));
  await denied(readLog(node, "modules"));
  const stored = await host.logs.read("modules", { order: "oldest", after: 0, limit: 10 });
  expect(stored.map(({ source }) => source)).toEqual(["node-2/s", "node-1/s"]);

  const at = { tier: "node", name: "node-1" };
  const options = { timeoutMs: 10_000, onCallback: async () => Buffer.from("from the host") };
  const send = (from, to) => from.requests.send(to, Buffer.of(), options).then(String);
  await node.requests.serve(at, ({ body, callback }) => callback(body));
  await denied(neighbour.requests.serve(at, async ({ body }) => body));
  await expect.poll(() => send(host, at)).toBe("from the host");
  await denied(send(gateway, at));
  await denied(send(neighbour, at));
  await denied(send(node, { tier: "gateway" }));
});
