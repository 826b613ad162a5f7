import { connect } from "nats";
import { expect, onTestFinished, test } from "vitest";
import { encodeJson } from "../../../mesh/format.ts";
import { startFleet } from "../../../testkit/fleet.ts";
import { joinNats } from "../../../testkit/nats.ts";
import { runPcx } from "../../../testkit/pcx.ts";
import { refusal } from "../../../testkit/workflows.ts";

// e2e/upgrade.third-party.test.ts does this with the last release itself.
test("a store keeps its format while an older process reports, and moves with the first change after that", async () => {
  const fleet = await startFleet();
  const older = await joinNats(fleet.nats, "host", "older");
  const client = await connect({ servers: fleet.nats.urls });
  onTestFinished(() => client.close());
  const { streams } = await client.jetstreamManager();
  await streams.update("PCX_CONFIG", { description: `pcx format 1, store ${await older.storeId()}` });

  const { owner, folder } = await fleet.host();
  const { format, ...report } = (await owner.status()).processes[0];
  const announce = () => older.broadcast.publish("presence", encodeJson(report));
  const waitingFor = async () => (await owner.status()).upgrade?.waitingFor;
  announce();
  await expect.poll(waitingFor).toEqual(["older"]);
  expect((await runPcx(["status"], { cwd: folder })).stdout).toContain(
    `Format ${format} waits for you to upgrade older`,
  );

  await owner.callers.create({ name: "app", connections: [{ name: "api", allow: ["GET /**"] }] });
  await owner.tokens.revoke((await owner.tokens.create({ caller: "app" })).id);
  await owner.callers.disable("app");
  await owner.ca.get();
  const newer = [
    () => owner.connections.create({ name: "api", url: "https://api.example.org", confirm: ["POST /**"] }),
    () => owner.callers.update("app", { connections: [{ name: "api", confirm: ["POST /**"] }] }),
    () => owner.callers.update("app", { confirm: ["mail.send"] }),
  ];
  for (const change of newer) await expect(change()).rejects.toMatchObject(refusal("conflict", "one runs as older"));
  expect((await older.label()).format).toBe(1);

  older.broadcast.publish("presence", Buffer.of());
  await expect.poll(waitingFor).toEqual([]);
  expect((await older.label()).format).toBe(1);
  for (const change of newer) await change();
  expect([(await older.label()).format, await waitingFor()]).toEqual([format, undefined]);

  announce();
  await expect
    .poll(async () => (await owner.status()).processes.find(({ name }) => name === "older").warnings)
    .toEqual([expect.stringContaining("follows no change")]);
});
