// The last release, upgraded as docs/operations.md says. Its own typed client does the work.
import { once } from "node:events";
import { cpSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startFleet } from "../testkit/fleet.ts";
import { LAST_RELEASE, OLD_PCX } from "../testkit/last-release.ts";
import { ROOT } from "../testkit/manual.ts";
import { testServer } from "../testkit/mcp.ts";
import { moduleWith } from "../testkit/modules.ts";
import {
  ANY_PORTS,
  askAsCi,
  clientOf,
  launchPcx,
  readRecords,
  runPcx,
  TOKEN,
  whenReady,
  writeConfig,
} from "../testkit/pcx.ts";
import { openAiAt, startProvider } from "../testkit/providers.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";
import { install, refusal, request, runToEnd, whenRunIs } from "../testkit/workflows.ts";
import { Balancer, startWorkload } from "../testkit/workload.ts";

const { createClient } = await import(join(LAST_RELEASE, "dist/client/index.js"));

const ADMIN_TOKEN = "admin-token-0123456789abcdefghij";
const KEY = "sk-stored-by-the-last-release";
const ROUNDS = 2;
const WORKERS = 2;
const SLOWLY = { timeout: 45_000, interval: 200 };
const NEWER = "run the newer pcx";

async function startOutside() {
  const [api, provider] = await Promise.all([startUpstream(), startProvider("openai")]);
  const path = moduleWith('uses: ["post-cortex.http"], connections: ["api"]', {
    Fetch: ["external", 'async () => ({ status: (await fetch(process.env.PCX_GATEWAY + "/c/api/relayed")).status })'],
  });
  const everything = { connections: ["*"], tools: ["*"], workflows: ["*"] };
  const config = {
    connections: { api: { ...api.connection, auth: { type: "bearer", token: KEY } }, llm: provider.connection },
    callers: {
      ci: { token: TOKEN, connections: ["*"] },
      ada: { token: ADMIN_TOKEN, kind: "person", role: "admin", ...everything },
    },
    modules: {
      desk: { path, connections: ["api"], private: LOOPBACK, grants: { network: [`127.0.0.1:${api.port}`] } },
      server: testServer,
    },
  };
  return { api, config };
}

const adminOf = ({ admin }) => createClient({ url: admin, token: ADMIN_TOKEN });

/** Gives the id of a run that waits for a signal. */
async function addWorkflows(admin) {
  await install(admin, {
    name: "order",
    inputs: { n: { type: "string" } },
    steps: { post: request("POST", "/orders/${{ inputs.n }}") },
  });
  await install(admin, {
    name: "patient",
    steps: { paid: { signal: "paid" }, ship: request("POST", "/ship", { needs: ["paid"] }) },
  });
  const { id } = await admin.runs.start("patient");
  await whenRunIs(admin, id, "waiting");
  return id;
}

function kindsOfWork(gateways, hosts, tag = "") {
  const admin = (work) => hosts.send((host) => work(adminOf(host)));
  const call = (tool, input) => admin(({ tools }) => tools.call(tool, input));
  async function proxy(path, status, asking?) {
    const answer = await gateways.send(({ gateway }) => askAsCi(gateway, path, asking));
    expect(answer.status, JSON.stringify(answer.body)).toBe(status);
    return answer.headers["pcx-request-id"];
  }
  const result = { content: [{ type: "text", text: "again" }] };
  const chat = JSON.stringify({ model: "small", messages: [{ role: "user", content: "Hello" }] });
  return {
    proxied: () => proxy("/c/api/proxied", 200),
    refused: () => proxy("/c/none/", 403),
    model: () =>
      proxy("/c/llm/chat/completions", 200, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: chat,
      }),
    http: async () =>
      expect(await call("http.request", { connection: "api", path: "/tool" })).toMatchObject({ status: 200 }),
    module: async () => expect(await call("desk.fetch")).toEqual({ status: 200 }),
    mcp: async () => expect(await call("server.echo", { result })).toMatchObject(result),
    memory: (n) => call("memory.put", { key: `k${tag}${n}`, value: `${tag}${n}` }).then(() => `${tag}${n}`),
    async run(n) {
      const { id, status, steps } = await admin((client) => runToEnd(client, "order", { n: `${tag}${n}` }));
      expect(status, JSON.stringify(steps)).toBe("succeeded");
      return { id, path: `/orders/${tag}${n}` };
    },
    async token() {
      const { id } = await admin(({ tokens }) => tokens.create({ caller: "ci" }));
      await admin(({ tokens }) => tokens.revoke(id));
      return id;
    },
  };
}

/** All that the work was told is done is stored, and was done once. */
async function expectWhole(admin, api, results, waiting) {
  const idsIn = async (query) => (await readRecords(admin, query)).map(({ requestId }) => requestId).sort();
  const allowed = [...results.proxied, ...results.model].sort();
  await expect.poll(() => idsIn({ caller: "ci", status: "200" }), SLOWLY).toEqual(allowed);
  await expect.poll(() => idsIn({ caller: "ci", status: "403" }), SLOWLY).toEqual(results.refused.toSorted());
  await expect
    .poll(() => admin.usage({ since: "2000-01-01" }), SLOWLY)
    .toMatchObject([{ calls: results.model.length }]);
  for (const n of results.memory)
    expect(await admin.tools.call("memory.get", { key: `k${n}` })).toMatchObject({ value: n });
  for (const { id } of results.run) expect(await admin.runs.get(id)).toMatchObject({ status: "succeeded" });
  const revoked = (await admin.tokens.list({ caller: "ci" })).filter(({ status }) => status === "revoked");
  expect(revoked.map(({ id }) => id).sort()).toEqual(results.token.toSorted());

  await admin.runs.signal(waiting, { signal: "paid" });
  expect(await admin.runs.wait(waiting)).toMatchObject({ status: "succeeded" });
  const posts = api.seen.filter(({ method }) => method === "POST").map(({ url }) => url);
  expect(posts).toEqual([...results.run.map(({ path }) => path), "/ship"]);
  expect(new Set(api.seen.map(({ headers }) => headers.authorization))).toEqual(new Set([`Bearer ${KEY}`]));
}

/** Takes the old format's backup to the new pcx, and the new format's to the old one. */
async function expectBackupsToGoOneWay(cwd) {
  const restore = (file, pcx?) => runPcx(["restore", join(cwd, file)], { cwd: scratchFolder(), pcx });
  expect(await runPcx(["backup", "new.backup"], { cwd })).toMatchObject({ code: 0 });
  expect(await restore("new.backup", OLD_PCX)).toMatchObject({ code: 1, stderr: expect.stringContaining(NEWER) });
  for (const file of ["old.backup", "new.backup"]) expect(await restore(file)).toMatchObject({ code: 0 });
}

/** The changelog's step for stopping a gateway of the last release: an idle connection to each worker. */
async function holdConnections({ gateway }) {
  for (let worker = 0; worker < WORKERS; worker++) {
    const socket = connect(Number(new URL(gateway).port), "127.0.0.1").on("error", () => {});
    socket.write("GET /healthz HTTP/1.1\r\nHost: pcx\r\n\r\n");
    await once(socket, "data");
  }
}

test("a mesh is upgraded one process at a time, and no request fails", { timeout: 1_200_000 }, async ({ annotate }) => {
  const natsFiles = scratchFolder();
  cpSync(join(LAST_RELEASE, "deploy/nats"), natsFiles, { recursive: true });
  const fleet = await startFleet({ kind: "secured", conf: join(natsFiles, "server.conf") });
  const { api, config } = await startOutside();
  const old = { pcx: OLD_PCX };
  const hosts = [await fleet.host({ ...old, config }), await fleet.host(old)];
  const withWorkers = { args: ["--workers", `${WORKERS}`] };
  const gateways = await Promise.all([fleet.gateway(old), fleet.gateway({ ...old, ...withWorkers })]);
  const nodes = await Promise.all([fleet.node("node-1", old), fleet.node("node-2", old)]);
  const waiting = await addWorkflows(adminOf(hosts[0]));
  expect(await runPcx(["backup", "old.backup"], { cwd: hosts[0].folder, ...old })).toMatchObject({ code: 0 });
  const history = (await adminOf(hosts[0]).audit({ after: 0 })).items;

  const balancers = { gateway: new Balancer(gateways), host: new Balancer(hosts) };
  const work = startWorkload(kindsOfWork(balancers.gateway, balancers.host));
  await work.rounds(ROUNDS);
  async function replace(tier, at, placement = {}) {
    const running = { gateway: gateways, host: hosts, node: nodes }[tier];
    const { folder, name, child } = running[at];
    await balancers[tier]?.remove(running[at]);
    if (tier === "gateway" && child.spawnargs.includes(OLD_PCX)) await holdConnections(running[at]);
    expect(await running[at].stop()).toMatchObject({ code: 0 });
    await work.rounds(1);
    running[at] = await (tier === "node"
      ? fleet.node(name, { folder, ...placement })
      : fleet[tier]({ folder, ...placement }));
    balancers[tier]?.add(running[at]);
    await work.rounds(ROUNDS);
  }

  cpSync(join(ROOT, "deploy/nats"), natsFiles, { recursive: true });
  for (const server of fleet.nats.servers) {
    server.signal("SIGHUP");
    await work.rounds(1);
  }
  // The first gateway and the first host are also rolled back, and upgraded again.
  for (const tier of ["gateway", "node", "host"]) {
    for (const placement of tier === "node" ? [{}] : [{}, old, {}]) await replace(tier, 0, placement);
    if (tier !== "host") await replace(tier, 1, tier === "gateway" ? withWorkers : {});
  }

  const held = { name: "held", ...api.connection, confirm: ["POST /**"] };
  await expect(hosts[0].owner.connections.create(held)).rejects.toMatchObject(refusal("conflict", hosts[1].name));
  await expect(hosts[1].owner.connections.create(held)).rejects.toMatchObject(refusal("invalid", "confirm"));
  expect((await hosts[0].owner.status()).upgrade).toEqual({ from: 1, to: 2, waitingFor: [hosts[1].name] });
  await replace("host", 1);
  await hosts[0].owner.connections.create(held);
  await work.rounds(ROUNDS);

  const { results, failures } = await work.stop();
  expect(failures).toEqual([]);
  await annotate(
    Object.entries(results)
      .map(([kind, { length }]) => `${kind} ${length}`)
      .join(", "),
  );
  const admin = clientOf(hosts[1], ADMIN_TOKEN);
  await expectWhole(admin, api, results, waiting);
  expect((await admin.audit({ after: 0 })).items.slice(0, history.length)).toEqual(history);
  await expectBackupsToGoOneWay(hosts[0].folder);

  // A gateway asks a person through a bucket that only the new identities open to it.
  const sent = askAsCi(gateways[0].gateway, "/c/held/refund", { method: "POST" });
  await expect.poll(() => admin.approvals.list({ kind: "request" })).toHaveLength(1);
  expect(api.seen.at(-1).url).toBe("/ship");
  await admin.approvals.approve((await admin.approvals.list({ kind: "request" }))[0].id);
  expect(await sent).toMatchObject({ status: 200 });

  // The last release is now shut out, whether its folder is new or holds a copy of the configuration.
  await gateways[0].stop();
  for (const [tier, folder] of [["host"], ["gateway"], ["gateway", gateways[0].folder]])
    expect(await fleet.launch(tier, { ...old, folder }).exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(NEWER),
    });
});

test("an older gateway that was frozen through the upgrade follows no change, and gets no tool call", async () => {
  const [fleet, api] = await Promise.all([startFleet(), startUpstream()]);
  const config = { callers: { ci: { token: TOKEN, connections: ["*"] } }, connections: { api: api.connection } };
  const first = await fleet.host({ config, pcx: OLD_PCX });
  const [older, newer] = await Promise.all([fleet.gateway({ pcx: OLD_PCX }), fleet.gateway()]);
  older.child.kill("SIGSTOP");
  await first.stop();
  const { owner } = await fleet.host({ folder: first.folder });
  await owner.connections.create({ name: "held", ...api.connection, confirm: ["POST /**"] });
  older.child.kill("SIGCONT");

  const warnings = async () => (await owner.status()).processes.find(({ name }) => name === older.name)?.warnings;
  await expect.poll(warnings).toContainEqual(expect.stringContaining("follows no change"));
  await expect.poll(older.stderr).toContain(NEWER);
  expect(await askAsCi(older.gateway, "/c/held/", { method: "POST" })).toMatchObject({ status: 403 });
  expect(await askAsCi(newer.gateway, "/c/held/")).toMatchObject({ status: 200 });
  for (let count = 0; count < 20; count++)
    expect(await owner.tools.call("http.request", { connection: "held", path: "/" })).toMatchObject({ status: 200 });
  expect(api.seen.filter(({ method }) => method === "POST")).toEqual([]);
});

test("a chat's signed thinking from a newer gateway can go back through an older one", async () => {
  const [fleet, a, b] = await Promise.all([startFleet(), startProvider("anthropic"), startProvider("anthropic")]);
  const connections = { a: a.connection, b: b.connection };
  const callers = { ci: { token: TOKEN, connections: ["*"] } };
  const host = await fleet.host({ config: { connections, callers, aliases: { smart: ["a/m", "b/m"] } }, pcx: OLD_PCX });
  const [older, newer] = [await fleet.gateway({ pcx: OLD_PCX }), await fleet.gateway()];
  const hello = { role: "user", content: "Hello" };
  async function chat({ gateway }, ...messages) {
    const asked = { model: "smart", messages: [hello, ...messages], thinking: { type: "adaptive" } };
    return (await openAiAt(`${gateway}/v1`).chat.completions.create(asked)).choices[0].message;
  }
  await chat(older, await chat(newer), hello);
  expect(a.requests.at(-1).messages[1].content[0].signature).toBe("c2ln");

  await Promise.all([older.stop(), host.stop()]);
  await expect.poll(async () => (await chat(newer)).thinking_blocks[0].signature).toBe("pcx1_a~c2ln");
});

test("a folder of pcx up is whole after the upgrade, and the last release refuses it", {
  timeout: 300_000,
}, async () => {
  const cwd = scratchFolder();
  const { api, config } = await startOutside();
  const launch = (pcx?) => launchPcx(["up", "--json"], { cwd, pcx });
  async function workOn(running, tag) {
    const work = startWorkload(kindsOfWork(new Balancer([running]), new Balancer([running]), tag));
    await work.rounds(5);
    const { results, failures } = await work.stop();
    expect(failures).toEqual([]);
    return results;
  }
  writeConfig(cwd, { ...ANY_PORTS, ...config });
  const first = await whenReady(launch(OLD_PCX));
  const waiting = await addWorkflows(adminOf(first));
  expect(await runPcx(["backup", "old.backup"], { cwd, pcx: OLD_PCX })).toMatchObject({ code: 0 });
  const before = await workOn(first, "a");
  await first.stop();

  // A start that is refused leaves the way back open.
  writeConfig(cwd, { ...ANY_PORTS, ...config, modules: { missing: { path: "./missing" } } });
  expect(await launch().exited).toMatchObject({ code: 1 });
  writeConfig(cwd, { ...ANY_PORTS, ...config });
  await (await whenReady(launch(OLD_PCX))).stop();

  const second = await whenReady(launch());
  const after = await workOn(second, "b");
  const results = Object.fromEntries(Object.keys(before).map((kind) => [kind, [...before[kind], ...after[kind]]]));
  await expectWhole(clientOf(second, ADMIN_TOKEN), api, results, waiting);
  await expectBackupsToGoOneWay(cwd);
  await second.stop();

  const stored = () => readFileSync(join(cwd, ".pcx/store/data.mdb"));
  const bytes = stored();
  expect(await launch(OLD_PCX).exited).toMatchObject({ code: 1, stderr: expect.stringContaining(NEWER) });
  expect(stored().equals(bytes)).toBe(true);
});
