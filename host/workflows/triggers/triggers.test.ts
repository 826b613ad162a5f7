import { createHmac } from "node:crypto";
import { expect, test } from "vitest";
import { startPcx } from "../../../testkit/pcx.ts";
import { install, refusal, whenRunIs } from "../../../testkit/workflows.ts";
import { latestTime, nextTime } from "./schedule.ts";

const steps = { a: { value: "${{ trigger }}" } };
const runsOf = async (owner, workflow) => (await owner.runs.list({ workflow, limit: 1000 })).items;

test.each(["2027-03-28", "2027-10-31"])("daily at 02:30 in Berlin comes once on %s, whenever a host looks", (day) => {
  const trigger = { cron: "30 2 * * *", timezone: "Europe/Berlin" };
  const looks = Array.from({ length: 48 }, (_, at) => Date.parse(`${day}T00:00Z`) + (at - 12) * 600_000);
  const times = looks.flatMap((now) => [nextTime(trigger, now), latestTime(trigger, now)]);
  const onTheDay = [...new Set(times)].filter((time) => new Date(time).toISOString().startsWith(day));
  expect(onTheDay).toHaveLength(1);
  expect(latestTime(trigger, onTheDay[0])).toBe(onTheDay[0]);
});

test("a signed webhook and a module's event start runs, under a pause and a cap", async () => {
  const { owner, admin } = await startPcx({});
  const post = async (name, headers, body) => {
    const response = await fetch(`${admin}/hooks/default/${name}`, { method: "POST", headers, body });
    return { status: response.status, ...(await response.json()) };
  };
  const sign = (key, text, encoding) => createHmac("sha256", key).update(text).digest(encoding);
  const now = Math.round(Date.now() / 1000);
  const signers = {
    standard: (secret, body, time = now) => ({
      "webhook-id": body,
      "webhook-timestamp": `${time}`,
      "webhook-signature": `v1,${sign(Buffer.from(secret.slice(6), "base64"), `${body}.${time}.${body}`, "base64")}`,
    }),
    stripe: (secret, body, time = now) => ({
      "stripe-signature": `t=${time},v1=${sign(secret, `${time}.${body}`, "hex")}`,
    }),
    github: (secret, body) => ({ "x-hub-signature-256": `sha256=${sign(secret, body, "hex")}` }),
  };
  for (const [name, signed] of Object.entries(signers)) {
    const on = { webhook: name, if: "trigger.body.n > 0", with: { n: "${{ trigger.body.n }}" } };
    await install(owner, { name, on, inputs: { n: { type: "integer" } }, steps });
    const { secret } = await owner.workflows.setWebhookSecret(name);
    const body = '{ "n": 1 }';
    const { run } = await post(name, signed(secret, body), body);
    expect(await owner.runs.wait(run)).toMatchObject({ status: "succeeded", inputs: { n: 1 } });
    expect(await post(name, signed(secret, body), body)).toEqual({ status: 202, run });
    expect(await post(name, signed(secret, '{"n":0}'), '{"n":0}')).toEqual({ status: 202, run: null });
    expect(await post(name, signed(secret, body), '{ "n": 2 }')).toMatchObject({ status: 401 });
    expect(await post(name, {}, body)).toMatchObject({ status: 401 });
    if (name !== "github")
      expect(await post(name, signed(secret, body, now - 600), body)).toMatchObject({ status: 401 });
    expect(JSON.stringify([await owner.audit(), await owner.runs.get(run)])).not.toContain(secret);
  }

  await install(owner, {
    name: "heard",
    on: { event: "board.taskChanged" },
    concurrency: 1,
    steps: { go: { signal: "go" } },
  });
  await owner.workflows.pause("heard");
  await expect(owner.runs.start("heard")).rejects.toMatchObject(refusal("conflict", "is paused"));
  await owner.tools.call("board.create", { name: "b" });
  for (const title of ["one", "two"]) await owner.tools.call("board.addTask", { board: "b", title });
  const [second, first] = await runsOf(owner, "heard");
  expect([first.status, second.status]).toEqual(["pending", "pending"]);
  await owner.workflows.unpause("heard");
  expect((await whenRunIs(owner, first.id, "waiting")).trigger).toMatchObject({ payload: { title: "one" } });
  expect((await owner.runs.get(second.id)).status).toBe("pending");
  await owner.runs.signal(first.id, { signal: "go" });
  await whenRunIs(owner, second.id, "waiting");
});

test("of the times that were missed while no host ran, the latest alone is run", async () => {
  const pcx = await startPcx({});
  const soon = Math.ceil(Date.now() / 1000) + 3;
  await install(pcx.owner, { name: "w", on: { cron: `${soon % 60},${(soon + 1) % 60} * * * * *` }, steps });
  await pcx.stop();
  await expect.poll(() => Date.now()).toBeGreaterThan((soon + 1) * 1000);
  const { owner } = await startPcx({}, { folder: pcx.folder });
  await expect.poll(() => runsOf(owner, "w")).toMatchObject([{ status: "succeeded", startedBy: "(cron)" }]);
  const [{ id }] = await runsOf(owner, "w");
  expect((await owner.runs.get(id)).trigger).toEqual({ kind: "cron", time: new Date((soon + 1) * 1000).toISOString() });
});
