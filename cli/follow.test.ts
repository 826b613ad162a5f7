import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { jsonLines, launchPcx, type Pcx, startPcx } from "../testkit/pcx.ts";

const PATIENTLY = { timeout: 45_000 };

const valuesOf = (stdout: string, field: string): unknown[] => jsonLines(stdout).map((line) => line[field]);

/** Leaves one refusal and one commit. */
async function act(pcx: Pcx, name: string): Promise<void> {
  await pcx.ask(`/c/${name}/`);
  await pcx.owner.callers.create({ name });
  await expect.poll(async () => (await pcx.records({ denied: true })).at(-1)?.connection).toBe(name);
}

test("followers outlast a restart with nothing missed or repeated, and go on from a cursor", async () => {
  const first = await startPcx({});
  const cwd = first.folder;
  const logs = launchPcx(["logs", "--denied", "--json", "--follow", "--cursor-file", "logs.cursor"], { cwd });
  const audit = launchPcx(["audit", "--json", "--follow", "--cursor-file", "audit.cursor"], { cwd });
  const shown = () => [valuesOf(logs.stdout(), "connection"), valuesOf(audit.stdout(), "sequence")];
  await act(first, "one");
  await expect.poll(shown, PATIENTLY).toEqual([["one"], [1, 2]]);

  await first.stop("SIGKILL");
  await expect.poll(logs.stderr).toContain("Reconnecting");
  const pcx = await startPcx({}, { folder: cwd });
  await act(pcx, "two");
  await expect.poll(shown, PATIENTLY).toEqual([
    ["one", "two"],
    [1, 2, 3],
  ]);
  const saved = (name: string): string => readFileSync(join(cwd, name), "utf8").trim();
  const { live } = await pcx.owner.logs({ denied: true });
  await expect.poll(() => [saved("logs.cursor"), saved("audit.cursor")]).toEqual([live, "3"]);
  await Promise.all([logs.stop(), audit.stop()]);

  await act(pcx, "three");
  const resumed = await pcx.cli(["logs", "--denied", "--json", "--since", "1ms", "--cursor-file", "logs.cursor"]);
  expect(valuesOf(resumed.stdout, "connection")).toEqual(["three"]);
  expect(valuesOf((await pcx.cli(["audit", "--json", "--cursor", "3"])).stdout, "sequence")).toEqual([4]);
  await expect(pcx.owner.logs({ denied: true, order: "oldest", cursor: "99.0" })).rejects.toThrow("past the end");

  const { id, token } = await pcx.owner.callers
    .create({ name: "vera", kind: "person" })
    .then(() => pcx.owner.tokens.create({ caller: "vera" }));
  const viewer = launchPcx(["audit", "-n", "1", "--follow"], { env: { PCX_URL: pcx.admin, PCX_TOKEN: token } });
  await expect.poll(viewer.stdout, PATIENTLY).toContain("create a token for vera");
  await pcx.owner.tokens.revoke(id);
  expect(await viewer.exited).toMatchObject({ code: 1, stderr: expect.stringContaining("no valid pcx token") });

  pcx.edit({ log: { retention: { age: "1s" } } });
  const fromStart = { denied: true, order: "oldest", cursor: "1.0" } as const;
  await expect.poll(() => pcx.owner.logs(fromStart), PATIENTLY).toMatchObject({ items: [], expired: true });
  const { cursor } = await pcx.owner.logs(fromStart);
  expect(await pcx.owner.logs({ ...fromStart, cursor })).not.toHaveProperty("expired");
});
