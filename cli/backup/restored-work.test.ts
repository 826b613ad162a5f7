import { copyFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import { CHAT_PATH, startChat } from "../../testkit/chat.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { CURRENT_NATS, joinNats, natsUrl, startNats } from "../../testkit/nats.ts";
import { needs } from "../../testkit/needs.ts";
import { jsonLines, launchPcx, ownerOf, readRecords, runPcx, startPcx, whenReady } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { clientAs, install, refusal, request, whenRunIs } from "../../testkit/workflows.ts";

const send = (needs: string) => request("POST", "/${{ inputs.to }}", { needs: [needs] });
const inputs = { to: { type: "string" } };
const failedWith = (words: string) => ({ code: 1, stderr: expect.stringContaining(words) });

/** A `pcx up` with a workflow that asks a person, and then acts outside. */
async function startOld() {
  const upstream = await startUpstream();
  const config = { connections: { api: upstream.connection } };
  const old = await startPcx(config);
  await install(old.owner, { name: "ask", inputs, steps: { ok: { decision: "Send?" }, send: send("ok") } });
  async function start(workflow: string, to: string, status = "waiting") {
    const { id } = await old.owner.runs.start(workflow, { inputs: { to } });
    return whenRunIs(old.owner, id, status);
  }
  return { old, config, start, key: join(old.folder, ".pcx/key"), sent: () => upstream.seen.map(({ url }) => url) };
}

/** Resolves with a function that restores the backup in a new folder, and starts `pcx up` there. */
async function backUp(old, config) {
  const folder = scratchFolder();
  const file = join(folder, "pcx.backup");
  await writeFile(file, await old.owner.backup());
  return async () => {
    const { stdout } = await runPcx(["restore", file], { cwd: folder });
    return { ...(await startPcx(config, { folder, args: ["--key", join(old.folder, ".pcx/key")] })), said: stdout };
  };
}

const heldIn = async (owner) => (await owner.runs.list({ held: true })).items.map(({ id }) => id).sort();
const holdOf = async (owner, subject) => (await owner.approvals.list({ kind: "restore", subject }))[0];

test("restored runs do nothing until a person releases or cancels them, one by one or by workflow", async () => {
  const { old, config, start, sent } = await startOld();
  const steps = { go: { signal: "go" }, send: send("go") };
  await install(old.owner, { name: "capped", inputs, concurrency: 1, steps });
  await install(old.owner, {
    name: "parent",
    inputs,
    steps: { child: { workflow: "ask", with: { to: "${{ inputs.to }}" } } },
  });
  const [done, open, parent] = await Promise.all([
    start("ask", "done"),
    start("ask", "open"),
    start("parent", "child"),
  ]);
  const child = await whenRunIs(old.owner, parent.steps.child.run, "waiting");
  const [first, queued] = [await start("capped", "first"), await start("capped", "queued", "pending")];
  const chat = await startChat();
  const notify = [{ on: "approval.requested", connection: "chat", path: CHAT_PATH }];
  const restore = await backUp(old, { connections: { ...config.connections, chat: chat.connection }, notify });
  await old.owner.approvals.approve(done.steps.ok.approval);
  await old.owner.runs.wait(done.id);

  const { owner, said, cli, admin } = await restore();
  expect(said).toContain("open runs 6, schedules 0");
  await expect.poll(() => heldIn(owner)).toEqual([done, open, parent, child, first, queued].map(({ id }) => id).sort());
  const told = () => chat.heard("approval.requested").map(({ kind, subject }) => `${kind} ${subject}`);
  await expect.poll(() => told().sort()).toEqual(["restore ask", "restore capped", "restore parent"]);
  expect((await cli(["runs", "--held"])).stdout).toContain("waiting (held)");
  await expect.poll(async () => JSON.stringify(await owner.status())).toContain("restored runs or schedules");
  await expect(owner.approvals.approve(done.steps.ok.approval)).rejects.toMatchObject(refusal("conflict", "is held"));
  const service = await owner.callers.create({ name: "bot", workflows: ["*"] });
  const bot = clientAs((await owner.tokens.create({ caller: service.name })).token, { admin });
  await expect(bot.runs.resume(open.id, {})).rejects.toMatchObject({ code: "denied" });

  // A signal is kept for later, and rejecting spares a run that was released by itself.
  for (const { id } of [first, queued]) await owner.runs.signal(id, { signal: "go" });
  for (const { id } of [open, child]) await owner.runs.resume(id, {});
  await owner.approvals.reject((await holdOf(owner, "ask")).id);
  expect(await owner.runs.get(done.id)).toMatchObject({ status: "cancelled" });
  for (const run of [open, child]) {
    await owner.approvals.approve(run.steps.ok.approval);
    expect(await owner.runs.wait(run.id)).toMatchObject({ status: "succeeded" });
  }
  expect(sent()).toEqual(["/done", "/open", "/child"]);
  expect(await heldIn(owner)).toEqual([parent, first, queued].map(({ id }) => id).sort());

  const holds = await owner.approvals.list({ kind: "restore" });
  for (const { id } of holds) await owner.approvals.approve(id);
  for (const { id } of [parent, queued]) expect(await owner.runs.wait(id)).toMatchObject({ status: "succeeded" });
  expect(sent()).toEqual(["/done", "/open", "/child", "/first", "/queued"]);
  await expect(owner.approvals.reject(holds[0].id)).rejects.toMatchObject(refusal("conflict", "already decided"));
  await expect.poll(async () => JSON.stringify(await owner.status())).not.toContain("restored runs or schedules");
}, 120_000);

test("a restored schedule waits, and its missed time is run or skipped as a person says", async () => {
  const { old, config } = await startOld();
  const steps = { a: { value: 1 } };
  await install(old.owner, { name: "often", on: { cron: "* * * * * *" }, steps });
  // Once a day, at a second that comes just after the backup.
  const due = new Date(Date.now() + 4000);
  const on = { cron: `${due.getUTCSeconds()} ${due.getUTCMinutes()} ${due.getUTCHours()} * * *` };
  for (const name of ["wanted", "unwanted"]) await install(old.owner, { name, on, steps });
  const restore = await backUp(old, config);
  const backedUpAt = Date.now();
  const count = async ({ runs }, workflow, since = 0) =>
    (await runs.list({ workflow })).items.filter(({ startedAt }) => Date.parse(startedAt) > since).length;
  await expect.poll(() => count(old.owner, "unwanted")).toBe(1);

  const { owner, said } = await restore();
  expect(said).toContain("schedules 3");
  const inOld = await count(old.owner, "often");
  await expect.poll(() => count(old.owner, "often")).toBeGreaterThan(inOld + 1);
  // A run that was starting during the backup is listed only once the restored host has taken it up.
  expect([await count(owner, "often", backedUpAt), await count(owner, "wanted")]).toEqual([0, 0]);

  const holds = await owner.approvals.list({ kind: "restore" });
  for (const { id, subject } of holds) await owner.approvals[subject === "wanted" ? "approve" : "reject"](id);
  await expect.poll(() => count(owner, "often", backedUpAt)).toBeGreaterThan(0);
  expect([await count(owner, "wanted"), await count(owner, "unwanted")]).toEqual([1, 0]);
}, 120_000);

test("pcx move takes everything to a mesh, where runs go on, and retires the old store", async () => {
  const [{ old, config, start, key, sent }, fleet, other] = await Promise.all([startOld(), startFleet(), startFleet()]);
  const run = await start("ask", "once");
  const move = ({ nats }) => old.cli(["move", "--nats", natsUrl(nats), "--json"]);
  expect(await move(fleet)).toMatchObject(failedWith("in use by another pcx process"));
  await old.ask("/c/unknown/");
  const audit = await old.owner.audit();
  await old.stop("SIGKILL");

  const used = await startNats();
  await (await joinNats(used, "host")).state.put("memory", "taken", Buffer.of(1));
  expect(await move({ nats: used })).toMatchObject(failedWith("nothing was moved"));
  await (await startEmbeddedMesh({ folder: join(old.folder, ".pcx/store") })).close();
  copyFileSync(key, fleet.keyFile);
  await expect(fleet.host({ folder: old.folder })).rejects.toThrow("pcx move --nats URL");

  expect(jsonLines((await move(fleet)).stdout)).toMatchObject([{ commits: audit.items.length, heldRuns: 0 }]);
  expect(await move(fleet)).toMatchObject(failedWith("already moved"));
  await expect(startPcx(config, { folder: old.folder })).rejects.toThrow("was retired");
  const [{ owner }] = await Promise.all([fleet.host({ folder: old.folder }), fleet.gateway()]);
  expect(await owner.audit()).toEqual(audit);
  expect(await readRecords(owner, { denied: true })).toMatchObject([{ connection: "unknown" }]);
  await owner.approvals.approve(run.steps.ok.approval);
  expect(await owner.runs.wait(run.id)).toMatchObject({ status: "succeeded" });

  // The first mesh has acted on the data, so a second one holds it.
  expect(jsonLines((await move(other)).stdout)).toMatchObject([{ heldRuns: 1 }]);
  copyFileSync(key, other.keyFile);
  const second = await other.host();
  await expect.poll(() => heldIn(second.owner)).toEqual([run.id]);
  await second.owner.approvals.reject((await holdOf(second.owner, "ask")).id);
  await whenRunIs(second.owner, run.id, "cancelled");
  expect(sent()).toEqual(["/once"]);
}, 180_000);

test("a move carries the questions, events and sessions that wait, but only to the first mesh", async () => {
  const [{ old }, ...meshes] = await Promise.all([startOld(), startNats(), startNats()]);
  await old.stop();
  const buckets = ["confirmations", "events", "sessions"];
  const source = await openEmbeddedMesh({ folder: join(old.folder, ".pcx/store"), name: "test" });
  for (const bucket of buckets) await source.state.put(bucket, "waiting", Buffer.of(1));
  await source.close();
  const carried = [];
  for (const nats of meshes) {
    expect(await old.cli(["move", "--nats", natsUrl(nats)])).toMatchObject({ code: 0 });
    const { state } = await joinNats(nats, "host");
    carried.push((await Promise.all(buckets.map((bucket) => state.get(bucket, "waiting")))).filter(Boolean).length);
  }
  expect(carried).toEqual([3, 0]);
});

test("a move that was cut short after retiring the store is finished by running it again", async () => {
  const [{ old, start }, nats] = await Promise.all([startOld(), startNats()]);
  await start("ask", "once");
  await old.stop();
  const target = await joinNats(nats, "host");
  const source = await openEmbeddedMesh({ folder: join(old.folder, ".pcx/store"), name: "test" });
  await source.retire({ into: await target.storeId(), at: Date.now() });
  const commits = await source.config.read(0, 100);
  await source.close();
  expect(jsonLines((await old.cli(["move", "--nats", natsUrl(nats), "--json"])).stdout)).toMatchObject([
    { heldRuns: 0 },
  ]);
  expect(await target.config.read(0, 100)).toEqual(commits);
});

test("pcx mesh does not start empty beside the data of pcx up, and runs on it once it has moved", async () => {
  needs("nats-server");
  const { old } = await startOld();
  await old.stop();
  const server = ["--nats-server", CURRENT_NATS];
  expect(await old.cli(["mesh", ...server])).toMatchObject(failedWith("`pcx move --local` moves it"));
  expect(await old.cli(["move"])).toMatchObject(failedWith("no mesh is named"));
  expect(await old.cli(["move", "--local", ...server])).toMatchObject({ code: 0 });
  const mesh = launchPcx(["mesh", "--json", ...server], { cwd: old.folder });
  onTestFinished(() => mesh.stop());
  await whenReady(mesh);
  expect(await ownerOf(old.folder).workflows.list()).toMatchObject([{ name: "ask", status: "active" }]);
}, 120_000);
