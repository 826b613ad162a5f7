// What was stored in format 1 must open for ever. If this fails, mend the code: the archives are never written again.
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { openConnectionSecret } from "../access/connection-secret.ts";
import { Keyring } from "../access/keyring.ts";
import { tokensBinding, tokensKeyOf } from "../access/obtained-tokens.ts";
import { restoreFile } from "../cli/backup/restore.ts";
import { Tickets } from "../host/sign-in/tickets.ts";
import { checkBackup, restoreBackup } from "../mesh/backup/restore.ts";
import { FORMAT_VERSION } from "../mesh/format.ts";
import { BUCKETS, LOG_NAMES } from "../mesh/mesh.ts";
import { Documents } from "../proto/config/documents.ts";
import { transcriptOf } from "../testkit/agents.ts";
import { unpacked } from "../testkit/archives.ts";
import { askProbe } from "../testkit/custom-modules.ts";
import { ask } from "../testkit/http.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { batchOf, readLog, startEmbeddedMesh, startReplica } from "../testkit/mesh.ts";
import { joinNats, startNats } from "../testkit/nats.ts";
import { needs } from "../testkit/needs.ts";
import { clientOf, launchPcx, ownerOf, readRecords, TOKEN, whenReady } from "../testkit/pcx.ts";

const COMMITS = 132;

const tokensIn = (folder) => JSON.parse(readFileSync(join(folder, "tokens.json"), "utf8"));

const STORES = {
  "the data folder": (folder) => startEmbeddedMesh({ folder: join(folder, ".pcx/store") }),
  async "its backup"(folder) {
    const data = join(folder, "restored");
    await restoreFile(join(folder, "first.backup"), { data, config: join(folder, "pcx.yaml") });
    return startEmbeddedMesh({ folder: join(data, "store") });
  },
  NATS: async () =>
    joinNats(await startNats({ flags: ["--jetstream", "--store_dir", unpacked("format-1-nats")] }), "host"),
};

test.for(Object.keys(STORES))(
  "in %s, sealed secrets open, a session holds and logs have both kinds of block",
  async (from) => {
    const folder = unpacked("format-1");
    const mesh = await STORES[from](folder);
    // A new replica starts from the stored snapshot.
    const replica = await startReplica({ mesh });
    await replica.catchUp();
    expect([replica.sequence, (await mesh.config.loadSnapshot())?.sequence >= 100]).toEqual([COMMITS, true]);

    const keyring = new Keyring(join(folder, ".pcx/key"));
    const connection = (name) => new Documents(replica).get("connection", "default", name);
    const authOf = (name) => openConnectionSecret(connection(name), keyring, replica).auth;
    expect(authOf("shop")).toEqual({ type: "bearer", token: "shop-key-0123456789" });
    const key = tokensKeyOf(connection("crm"), authOf("crm"));
    const obtained = keyring.open(tokensBinding(key), (await mesh.state.get("tokens", key)).value);
    expect(obtained).toMatchObject({ refreshToken: "refresh-token-number-1" });

    for (const log of ["traffic", "refusals"]) {
      const batches = await mesh.logs.read(log, { order: "oldest", after: 0, limit: 1000 });
      const isPlain = ({ blocks }) => Buffer.from(blocks).includes('"workspace":"default"');
      expect(new Set(batches.map(isPlain)), log).toEqual(new Set([true, false]));
    }

    // The session has long expired. No backup holds one.
    const clock = vi.spyOn(Date, "now").mockReturnValue(0);
    onTestFinished(() => clock.mockRestore());
    const { name, tokenIds } = new Documents(replica).get("person", "ada@example.org");
    const session = await new Tickets(mesh.state, "session").read(tokensIn(folder).session);
    expect(session).toEqual(from === "its backup" ? undefined : { name, tokenIds, expiresAt: expect.any(Number) });
  },
);

test("NATS gives all that the backup does, and a blob in pieces", async () => {
  const [mesh, restored] = await Promise.all([STORES.NATS(), startEmbeddedMesh()]);
  // An exact copy, without the holds that `pcx restore` adds.
  await restoreBackup(restored, await checkBackup(join(unpacked("format-1"), "first.backup")));
  const commits = await restored.config.read(0, 1000);
  expect(commits).toHaveLength(COMMITS);
  expect(await mesh.config.read(0, 1000)).toEqual(commits);
  for (const bucket of BUCKETS) {
    const valuesIn = async ({ state }) =>
      (await state.list(bucket, { limit: 1000 })).map(({ key, value }) => [key, Buffer.from(value).toString("hex")]);
    expect(await valuesIn(restored), bucket).not.toEqual([]);
    expect(await valuesIn(mesh), bucket).toEqual(await valuesIn(restored));
  }

  // `get` checks a blob against its hash.
  const hashes = await mesh.blobs.list();
  expect(hashes).toEqual(expect.arrayContaining(await restored.blobs.list()));
  const sizes = await Promise.all(hashes.map(async (hash) => (await mesh.blobs.get(hash)).length));
  expect(sizes).toContain(600_000);

  for (const log of LOG_NAMES) {
    const { records } = await readLog(restored, log);
    expect(records, log).not.toEqual([]);
    const added = log === "modules" ? [{ n: 7 }] : [];
    expect((await readLog(mesh, log)).records, log).toEqual([...records, ...added]);
  }
});

// A mark that is not found loses the new batch. A source that is named anew stores the old one twice.
test.for([[7, 8], [8]])("NATS knows that an outbox had got to batch 7, when it next sends %i", async (sequences) => {
  const mesh = await STORES.NATS();
  for (const sequence of sequences) {
    const batch = { source: "nöde.1/outbox", sequence, at: 0, dropped: 0, ...batchOf([{ again: sequence }]) };
    await mesh.logs.append("modules", batch);
  }
  expect((await readLog(mesh, "modules")).records.slice(-2)).toEqual([{ n: 7 }, { again: 8 }]);
});

test.for(["the data folder", "NATS"])(
  "%s keeps its format when it is opened, and its id when that is raised",
  async (from) => {
    const mesh = await STORES[from](unpacked("format-1"));
    const labelOf = async () => {
      const { id, format } = await mesh.label();
      return [format, id, await mesh.config.read(0, 1000)];
    };
    const [format, ...rest] = await labelOf();
    expect(format).toBe(1);
    await mesh.raiseFormat();
    expect(await labelOf()).toEqual([FORMAT_VERSION, ...rest]);
  },
);

describe("pcx up on it", () => {
  const pcx = forThisFile(async () => {
    const folder = unpacked("format-1");
    const running = await whenReady(launchPcx(["up", "--json", "--name", "first"], { cwd: folder }));
    return { ...running, folder, owner: ownerOf(folder) };
  });
  const byName = (items, key) => Object.fromEntries(items.map((item) => [item.name ?? item.subject, item[key]]));

  test("has the configuration and its history, and the same pcx.yaml changes nothing", async () => {
    const { owner, folder } = pcx;
    const { items } = await owner.audit({ after: 0, limit: 1000 });
    expect(items).toHaveLength(COMMITS);
    expect(items[1]).toMatchObject({ reason: "create connection shop", changes: [{ after: { allow: ["GET /**"] } }] });
    const disabled = byName(await owner.connections.list(), "disabled");
    expect(disabled).toEqual({ crm: false, docs: false, llm: false, retired: true, shop: false });
    expect(await owner.connections.get("docs")).toMatchObject({ extends: "store", limits: { rate: "80/s" } });
    expect(byName(await owner.callers.list(), "disabled")).toEqual({
      "ada@example.org": false,
      ci: false,
      left: true,
      till: false,
    });
    expect(await ownerOf(folder, "lab").callers.get("robot")).toMatchObject({ hosts: ["*.example.org"] });
    expect((await ownerOf(folder, "lab").callers.get("crawler")).hosts).toHaveLength(1000);
    expect(await owner.callers.get("ada@example.org")).toMatchObject({ kind: "person", role: "viewer" });
  });

  test("has moved the store to the current format", async () => {
    const mesh = await startEmbeddedMesh({ folder: join(pcx.folder, ".pcx/store") });
    expect((await mesh.label()).format).toBe(FORMAT_VERSION);
  });

  test("knows each token", async () => {
    const { active, expired, revoked } = tokensIn(pcx.folder);
    const holderOf = (token) =>
      clientOf(pcx, token)
        .whoami()
        .then(
          ({ name }) => name,
          ({ code }) => code,
        );
    expect(await Promise.all([TOKEN, active, expired, revoked].map(holderOf))).toEqual([
      "ci",
      "till",
      "unauthenticated",
      "unauthenticated",
    ]);
    const statuses = (await pcx.owner.tokens.list({ caller: "till" })).map(({ status }) => status);
    expect(statuses.sort()).toEqual(["active", "expired", "revoked"]);
  });

  test("has the logs and the sums of usage", async () => {
    const { owner } = pcx;
    const paths = Array.from({ length: 100 }, (_, n) => `/items/${n}`).sort();
    for (const status of ["200", "403"]) {
      const records = await readRecords(owner, { caller: "ci", connection: "shop", status });
      expect(records.map(({ path }) => path).sort()).toEqual(paths);
    }
    expect((await readRecords(owner, { denied: true }))[0]?.detail).toContain("which is not reached from here");
    expect((await readRecords(owner, { calls: true }))[0]).toMatchObject({ tool: "modules.install" });
    expect((await readRecords(owner, { module: "probe" })).map(({ message }) => message)).toContain("Asked");
    const used = { connection: "llm", model: "small", inputTokens: 90, outputTokens: 10, cost: 0.11 };
    expect(await readRecords(owner, { usage: true })).toMatchObject([used]);
    expect(await owner.usage({ since: "2000-01-01" })).toMatchObject([{ ...used, calls: 1 }]);
  });

  test("ships what was left in the outbox", async () => {
    const count = async (status) => (await readRecords(pcx.owner, { caller: "till", status })).length;
    await expect.poll(() => Promise.all(["200", "403"].map(count))).toEqual([50, 1]);
  });

  test("gives a module its settings, from the file and as saved", async () => {
    expect(await pcx.owner.tools.call("mine.peek")).toEqual({ key: "saved-key-0123456789", zone: "eu" });
  });

  test("has each workflow's versions and approvals, and a finished run", async () => {
    const { workflows, approvals, runs } = pcx.owner;
    const statuses = byName(await workflows.list(), "status");
    expect(statuses).toEqual({ fetch: "active", greedy: "unapproved", nightly: "paused", order: "active" });
    expect((await workflows.get("fetch", { version: 1 })).source).toContain("/old");
    expect(await approvals.list({ status: "rejected" })).toMatchObject([{ subject: "greedy", comment: "Too much" }]);
    const [{ id }] = (await runs.list({ workflow: "fetch" })).items;
    expect(await runs.get(id)).toMatchObject({
      version: 2,
      status: "succeeded",
      outputs: { body: "ok" },
      steps: { get: { output: { status: 200 } }, inside: { error: { code: "denied" } } },
    });
    expect(await runs.start("fetch", { idempotencyKey: "first" })).toMatchObject({ id });
  });

  test("keeps an approved schedule through an edit, and asks for a new one", async () => {
    const { workflows } = pcx.owner;
    const { source, triggers, asks } = await workflows.get("nightly");
    expect([triggers[0], asks[0].text]).toEqual([expect.stringMatching(/^cron /), expect.stringContaining("schedule")]);
    expect(await workflows.add({ source: `${source}\n` })).toMatchObject({ version: 2, approval: null });
    const oftener = source.replace(/(cron"?: *")\S+/, "$1*");
    expect(await workflows.add({ source: oftener })).toMatchObject({ version: 3, approval: expect.any(String) });
  });

  test("finishes a run that was waiting, and takes a webhook with its stored secret", async () => {
    const { approvals, runs } = pcx.owner;
    const [{ id }] = (await runs.list({ status: "waiting" })).items;
    await runs.signal(id, { signal: "paid", payload: 3 });
    await approvals.approve((await runs.get(id)).steps.ship.approval);
    expect(await runs.wait(id)).toMatchObject({ status: "succeeded", outputs: { receipt: "tea for 3" } });

    const body = '{"item":"cake"}';
    const signature = createHmac("sha256", "webhook-secret-0123456789").update(body).digest("hex");
    const headers = { "x-hub-signature-256": `sha256=${signature}` };
    expect(await ask(pcx.admin, "/hooks/default/order", { method: "POST", headers, body })).toMatchObject({
      status: 202,
    });
  });

  test("has the memory, the board and a conversation", async () => {
    const { owner } = pcx;
    expect(await owner.tools.call("memory.get", { key: "café/menu" })).toMatchObject({ value: { tea: 2.5 } });
    const board = "launch";
    const [{ id }] = (await owner.boards.listTasks({ board })).items;
    expect(await owner.boards.getTask(id, { board })).toMatchObject({
      task: { title: "Write the notes", status: "doing" },
      comments: [{ text: "Keep them short" }],
    });
    expect((await owner.boards.listDecisions({ board })).items).toMatchObject([{ text: "Ship on Monday" }]);
    const { entries } = await transcriptOf(owner, "echo", "greeting");
    expect(entries).toMatchObject([{ text: "Hello" }, { text: "You said: Hello" }]);
  });

  test("runs the approved version of a custom module, while the next one waits", async () => {
    const { owner } = pcx;
    expect((await owner.modules.get("probe")).versions).toMatchObject([{ status: "serving" }, { status: "pending" }]);
    expect((await owner.modules.review("probe")).difference).toContain('version: "2.0.0"');
    needs("deno");
    expect(await askProbe(owner, "hello")).toBe("1.0.0 hello");
  });

  test("takes a custom module's files for the version that they are, whichever Node packed them", async () => {
    needs("deno");
    const { modules } = pcx.owner;
    const installAgain = async (number) => {
      const { files } = await modules.review("probe", { number });
      return modules.install({ files: Object.fromEntries(files.map(({ path, text }) => [path, text])) });
    };
    const { approval } = (await modules.get("probe")).versions[1];
    expect(await installAgain(2)).toMatchObject({ number: 2, approval });
    expect(await installAgain(1)).toMatchObject({ number: 1, approval: null });
  });
});
