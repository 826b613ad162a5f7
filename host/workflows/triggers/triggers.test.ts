import { createHmac } from "node:crypto";
import { expect, test } from "vitest";
import { startPcx } from "../../../testkit/pcx.ts";
import { add, install, refusal, whenRunIs } from "../../../testkit/workflows.ts";
import { latestTime, nextTime, problemWithSchedule } from "../language/schedule.ts";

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

test.each([
  ["5/15 * * * *", ["01-01T00:05", "01-01T00:20", "01-01T00:35", "01-01T00:50", "01-01T01:05"]],
  ["0,50/5 1/12 * * *", ["01-01T01:00", "01-01T01:50", "01-01T01:55", "01-01T13:00"]],
  ["0 9 2/14 FEB/6 *", ["02-02T09:00", "02-16T09:00", "08-02T09:00", "08-16T09:00", "08-30T09:00"]],
  ["0 9 * * 1/2", ["01-01T09:00", "01-04T09:00", "01-06T09:00", "01-08T09:00"]],
])("the schedule %s steps from its start", (cron, times) => {
  expect(problemWithSchedule({ cron })).toBeUndefined();
  let now = Date.parse("2027-01-01T00:00Z");
  for (const time of times) {
    now = nextTime({ cron }, now);
    expect([now, latestTime({ cron }, now + 1000)]).toEqual(Array(2).fill(Date.parse(`2027-${time}Z`)));
  }
});

test.each(["60/15 * * * *", "5/0 * * * *", "5/x * * * *"])("the schedule %s is refused", (cron) => {
  expect(problemWithSchedule({ cron })).toContain("is not a cron schedule");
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

  // GitHub's default content type.
  const { secret } = await owner.workflows.setWebhookSecret("github");
  const payload = { n: 3, title: "a+b & c=100% für dich" };
  const form = new URLSearchParams({ payload: JSON.stringify(payload) });
  const { run } = await post("github", signers.github(secret, `${form}`), form);
  expect(await owner.runs.wait(run)).toMatchObject({ status: "succeeded", trigger: { body: payload } });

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

test("a request shows each trigger, and a new one waits while the approved ones go on", async () => {
  const { owner, cli } = await startPcx({});
  const yearly = { cron: "0 0 1 1 *", timezone: "Europe/Berlin" };
  const schedule = { text: "start by itself on the schedule 0 0 1 1 * (Europe/Berlin)" };
  const version = (on, value = 1) => add(owner, { name: "w", on, steps: { a: { value } } });

  const first = await version(yearly);
  expect(await owner.workflows.get("w")).toMatchObject({ status: "unapproved", asks: [schedule] });
  expect((await cli(["approvals"])).stdout).toContain(`+ ${schedule.text}`);
  await owner.approvals.approve(first.approval);
  expect(await version({ ...yearly, cron: "0  0 1 1 *", missed: "skip" }, 2)).toMatchObject({ approval: null });

  for (const [trigger, text] of [
    [{ cron: "* * * * * *" }, "start by itself on the schedule * * * * * * (UTC)"],
    [{ cron: yearly.cron }, "start by itself on the schedule 0 0 1 1 * (UTC)"],
    [{ webhook: "github" }, "start on each signed github webhook, and read it"],
    [{ event: "board.taskChanged" }, "start on the event board.taskChanged, and read it"],
  ]) {
    const { approval } = await version([yearly, trigger]);
    expect(await owner.approvals.get(approval)).toMatchObject({ status: "pending", added: [{ text }], removed: [] });
    expect(await owner.workflows.get("w")).toMatchObject({ active: 2, triggers: [expect.stringContaining("Berlin")] });
  }
  await owner.approvals.withdraw(first.approval);
  expect(await owner.approvals.list()).toMatchObject([{ added: [schedule, {}] }]);

  // A step that calls it uses none of its triggers.
  await install(owner, { name: "w", on: yearly, steps });
  expect((await install(owner, { name: "parent", steps: { a: { workflow: "w" } } })).asks).toHaveLength(1);
  expect(await owner.runs.wait((await owner.runs.start("parent")).id)).toMatchObject({ status: "succeeded" });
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
