// What was stored in format 2 must open for ever. If this fails, mend the code: the archives are never written again.
// Every connection in them leads to loopback with no `private`, so nothing is ever dialled.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { importJWK, SignJWT } from "jose";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { openCa } from "../access/ca.ts";
import { Keyring } from "../access/keyring.ts";
import { QuestionStore } from "../confirm/question-store.ts";
import { checkBackup, restoreBackup } from "../mesh/backup/restore.ts";
import { ALL_BUCKETS } from "../mesh/mesh.ts";
import { Documents } from "../proto/config/documents.ts";
import { unpacked } from "../testkit/archives.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { startEmbeddedMesh, startReplica } from "../testkit/mesh.ts";
import { joinNats, startNats } from "../testkit/nats.ts";
import { askAsCi, clientOf, launchPcx, ownerOf, whenReady } from "../testkit/pcx.ts";

const COMMITS = 8;

const storeIn = (folder) => startEmbeddedMesh({ folder: join(folder, ".pcx/store") });

test("NATS and the backup give what the data folder does", async () => {
  const folder = unpacked("format-2");
  const nats = await startNats({ flags: ["--jetstream", "--store_dir", unpacked("format-2-nats")] });
  const [own, moved, restored] = await Promise.all([storeIn(folder), joinNats(nats, "host"), startEmbeddedMesh()]);
  await restoreBackup(restored, await checkBackup(join(folder, "second.backup")));
  const commits = await own.config.read(0, 1000);
  expect([commits.length, (await own.label()).format, (await moved.label()).format]).toEqual([COMMITS, 2, 2]);
  for (const mesh of [moved, restored]) expect(await mesh.config.read(0, 1000)).toEqual(commits);

  const valuesIn = async ({ state }, bucket) =>
    (await state.list(bucket, { limit: 1000 })).map(({ key, value }) => [key, Buffer.from(value).toString("hex")]);
  for (const bucket of ALL_BUCKETS) expect(await valuesIn(moved, bucket), bucket).toEqual(await valuesIn(own, bucket));
  for (const bucket of ["confirmations", "events"]) expect(await valuesIn(moved, bucket), bucket).not.toEqual([]);
});

test("the CA's key and the questions open", async () => {
  const folder = unpacked("format-2");
  const mesh = await storeIn(folder);
  const replica = await startReplica({ mesh });
  await replica.catchUp();
  const [documents, keyring] = [new Documents(replica), new Keyring(join(folder, ".pcx/key"))];
  expect(openCa(documents.get("ca"), keyring, replica).key).toContain("PRIVATE KEY");

  // The open question has long expired.
  const clock = vi.spyOn(Date, "now").mockReturnValue((await mesh.config.read(0, 1))[0].at);
  onTestFinished(() => clock.mockRestore());
  const questions = new QuestionStore(mesh.state, documents, keyring);
  const [open, ...others] = await questions.pending("default", { limit: 10 });
  expect([open.approvers, others]).toEqual([["ada"], []]);
  expect(`${(await questions.contentOf(open)).body}`).toBe("ten euros");
});

describe("pcx up on it", () => {
  const pcx = forThisFile(async () => {
    const folder = unpacked("format-2");
    const running = await whenReady(launchPcx(["up", "--json", "--name", "second"], { cwd: folder }));
    return { ...running, folder, owner: ownerOf(folder) };
  });

  test("has the configuration, and the same pcx.yaml changes nothing", async () => {
    const { owner } = pcx;
    expect((await owner.audit({ after: 0, limit: 1000 })).items).toHaveLength(COMMITS);
    expect(await owner.connections.get("shop")).toMatchObject({ idempotencyHeader: "Idempotency-Key" });
    expect(await owner.connections.get("crm")).toMatchObject({ references: { "auth.token": { vault: "vault" } } });
    expect(await owner.connections.get("east")).toMatchObject({ provider: "azure" });
    expect(await owner.tokens.list({ caller: "ci" })).toContainEqual(expect.objectContaining({ label: "nightly" }));
    const { exports } = await owner.status();
    expect(exports).toMatchObject([{ export: "siem", log: "audit" }]);
    await expect.poll(async () => JSON.stringify((await owner.status()).processes)).toContain("triage");
  });

  test("holds a request for its approver, and keeps a reserved connection from a pattern", async () => {
    const { body } = await askAsCi(pcx.gateway, "/c/shop/refunds", { method: "POST", body: "five euros" });
    expect(await pcx.owner.approvals.get(body.approval)).toMatchObject({ kind: "request", approvers: ["ada"] });
    const ruleFor = async (name) => (await pcx.owner.explain({ caller: "ci", url: `/c/${name}/` })).rule;
    expect(await Promise.all(["vault", "collector", "chat"].map(ruleFor))).toEqual([
      "reserved",
      "reserved",
      "address: loopback",
    ]);
  });

  test("knows a workload by its issuer's stored key", async () => {
    const key = await importJWK(JSON.parse(readFileSync(join(pcx.folder, "issuer-key.json"), "utf8")), "ES256");
    const jwt = await new SignJWT({ iss: "https://issuer.example", aud: "pcx", sub: "billing" })
      .setProtectedHeader({ alg: "ES256", kid: "one" })
      .setIssuedAt()
      .setExpirationTime("5m")
      .sign(key);
    expect(await clientOf(pcx, jwt).whoami()).toMatchObject({ name: "billing" });
  });

  test("has a notice that waits, and the rounds of a run", async () => {
    const { notify, runs } = pcx.owner;
    expect(await notify.list()).toMatchObject([{ connection: "chat", waiting: 1 }]);
    const [{ id }] = (await runs.list({ workflow: "pages" })).items;
    expect((await runs.get(id)).steps.page.rounds).toHaveLength(3);
  });

  test("holds a restored run until a person releases it", async () => {
    const { approvals, runs } = pcx.owner;
    const [{ id }] = (await runs.list({ held: true })).items;
    await runs.signal(id, { signal: "paid", payload: 3 });
    expect(await runs.get(id)).toMatchObject({ held: true });
    await approvals.approve((await approvals.list({ kind: "restore" }))[0].id);
    expect(await runs.wait(id)).toMatchObject({ status: "succeeded", outputs: { paid: 3 } });
  });
});
