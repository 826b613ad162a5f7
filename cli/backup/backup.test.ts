import { copyFileSync, existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createKeyFile } from "../../access/keyring.ts";
import { createClient } from "../../client/index.ts";
import { checkBackup } from "../../mesh/backup/restore.ts";
import { startFleet, statusAt } from "../../testkit/fleet.ts";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { joinNats, natsUrl } from "../../testkit/nats.ts";
import { readRecords, runPcx, startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const SECRET = "sk-backed-up-0123456789";

/** A `pcx up` with some history, and its backup. */
async function backUp(...flags: string[]) {
  const upstream = await startUpstream();
  const pcx = await startPcx({});
  await pcx.owner.connections.create({ name: "api", ...upstream.connection, auth: { type: "bearer", token: "old" } });
  await pcx.owner.secrets.set("api", SECRET);
  const kept = await pcx.owner.tokens.create({ caller: "ci" });
  const revoked = await pcx.owner.tokens.create({ caller: "ci" });
  await pcx.owner.tokens.revoke(revoked.id);
  await Promise.all([pcx.ask("/c/api/"), pcx.ask("/c/other/")]);
  await expect.poll(() => pcx.records()).toHaveLength(2);
  const file = join(scratchFolder(), "pcx.backup");
  expect(await pcx.cli(["backup", file, ...flags])).toMatchObject({ code: 0, stderr: "" });

  async function expectServing(gateway: string) {
    const statuses = () => Promise.all([kept, revoked].map(({ token }) => statusAt(gateway, "/c/api/", token)));
    await expect.poll(statuses).toEqual([200, 401]);
    expect(upstream.seen.at(-1)?.headers.authorization).toBe(`Bearer ${SECRET}`);
  }
  return { pcx, file, kept, expectServing, key: join(pcx.folder, ".pcx/key"), audit: await pcx.owner.audit() };
}

test("a backup of pcx up restores into a mesh, and that mesh's backup into pcx up", async () => {
  const [{ pcx, file, kept, expectServing, key, audit }, fleet] = await Promise.all([
    backUp("--logs"),
    startFleet({ kind: "secured" }),
  ]);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  for (const secret of [SECRET, kept.token]) expect(readFileSync(file, "latin1")).not.toContain(secret);

  const cwd = scratchFolder();
  writeFileSync(join(cwd, "pcx.yaml"), `nats: { tls: { ca: ${fleet.nats.security?.caFile} } }`);
  const restore = ["restore", file, "--nats", natsUrl(fleet.nats), "--json"];
  const restored = await runPcx(restore, { cwd });
  expect(JSON.parse(restored.stdout)).toMatchObject({ into: "NATS", commits: audit.items.length, secrets: 1 });
  expect(await runPcx(restore, { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining("not empty") });

  copyFileSync(key, fleet.keyFile);
  const [host, { gateway }] = await Promise.all([fleet.host(), fleet.gateway()]);
  expect(await host.owner.audit()).toEqual(audit);
  expect(await readRecords(host.owner)).toEqual(await pcx.records());
  await expectServing(gateway);

  // The same file name again, and this time with no logs.
  expect(await runPcx(["backup", file], { cwd: host.folder })).toMatchObject({ code: 0 });
  const folder = scratchFolder();
  expect(await runPcx(["restore", file], { cwd: folder })).toMatchObject({ code: 0 });
  const again = await startPcx({}, { folder, args: ["--key", key] });
  expect(await again.owner.audit()).toEqual(audit);
  expect(await again.records()).toEqual([]);
  await expectServing(again.gateway);
}, 120_000);

test("a partly restored store takes no change until the restore is run again", async () => {
  const { file, key, expectServing } = await backUp();
  const folder = scratchFolder();
  const mesh = await startEmbeddedMesh({ folder: join(folder, ".pcx/store") });
  const backup = await checkBackup(file);
  await mesh.config.saveSnapshot(backup.snapshot);
  await mesh.close();
  await expect(startPcx({}, { folder, args: ["--key", key] })).rejects.toThrow("only partly restored");
  expect(await runPcx(["restore", file], { cwd: folder })).toMatchObject({ code: 0 });
  await expectServing((await startPcx({}, { folder, args: ["--key", key] })).gateway);
});

test("a running host restores into its empty store, and refuses all else untouched", async () => {
  const [{ pcx, file, kept, expectServing, key, audit }, fleet] = await Promise.all([backUp(), startFleet()]);
  const whole = readFileSync(file);
  const asService = createClient({ url: pcx.admin, token: kept.token });
  await expect(asService.backup()).rejects.toMatchObject({ code: "denied" });
  await expect(asService.restore(new Blob([whole]))).rejects.toMatchObject({ code: "denied" });
  expect(await pcx.cli(["restore", file])).toMatchObject({ code: 1, stderr: expect.stringContaining("not empty") });
  const nowhere = await pcx.cli(["backup", "no/such/folder"]);
  expect(nowhere).toMatchObject({ code: 1, stderr: expect.stringContaining("no/such/folder was not written") });

  const cwd = scratchFolder();
  writeFileSync(join(cwd, "cut"), whole.subarray(0, -1));
  expect(await runPcx(["restore", "cut"], { cwd })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/cut short/),
  });
  expect(readdirSync(cwd)).toEqual(["cut"]);

  const hostFolder = scratchFolder();
  createKeyFile(join(hostFolder, "key"));
  copyFileSync(key, fleet.keyFile);
  const host = await fleet.host({ folder: hostFolder });
  const { gateway } = await fleet.gateway();
  const newer = Buffer.concat([Buffer.from("pcx backup 3"), whole.subarray(whole.indexOf("\n"))]);
  await expect(host.owner.restore(new Blob([newer]))).rejects.toThrow("run the newer pcx");
  await expect(host.owner.restore(new Blob([whole.subarray(0, -1)]))).rejects.toThrow("cut short");
  await expect(host.owner.restore(new Blob([whole]))).rejects.toThrow("lacks key");
  expect(await host.owner.status()).toMatchObject({ sequence: 0 });

  // As a restore that was interrupted leaves it.
  await (await joinNats(fleet.nats, "host")).config.saveSnapshot((await checkBackup(file)).snapshot);
  await expect(host.owner.callers.create({ name: "early" })).rejects.toThrow("only partly restored");
  copyFileSync(key, join(hostFolder, "key"));
  const restored = await runPcx(["restore", file], { cwd: hostFolder });
  expect(restored).toMatchObject({ code: 0, stdout: expect.stringContaining(`into ${host.admin}`) });
  expect(await host.owner.audit()).toEqual(audit);
  await expectServing(gateway);
  expect(existsSync(join(hostFolder, ".pcx/host/upload"))).toBe(false);
});
