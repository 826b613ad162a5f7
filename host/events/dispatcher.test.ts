import { expect, onTestFinished, test, vi } from "vitest";
import { EventQueue, TENTATIVE } from "../../mesh/events.ts";
import { approvalDecided, approvalRequested } from "../../proto/events.ts";
import { PcxError } from "../../proto/failure.ts";
import { DAY, HOUR } from "../../proto/units.ts";
import { commit, startEmbeddedMesh, startReplica } from "../../testkit/mesh.ts";
import { Store } from "../core/store/store.ts";
import { ApprovalCommits } from "./approval-commits.ts";
import { Dispatcher, PAGE, REMEMBERED_MS } from "./dispatcher.ts";

const ago = (ms) => new Date(Date.now() - ms).toISOString();
const NOW = ago(0);
const question = (id, more) => ({ id, workspace: "default", askedBy: [], askedAt: NOW, status: "pending", ...more });
const YES = { status: "approved", decidedBy: "ada", decidedAt: NOW };

async function setUp(stored = []) {
  const mesh = await startEmbeddedMesh();
  const on = ["approval.requested", "approval.decided"];
  const active = { on: [{ event: on[0] }] };
  await commit(mesh, { "notify/default": { value: { rules: [{ on }] } }, "workflow/default/w": { value: { active } } });
  const store = new Store(mesh, await startReplica({ mesh }));
  await store.replica.catchUp();
  const events = new EventQueue(mesh.state, store.documents);
  const told = [];
  const deps = {
    ...{ mesh, store, events },
    approvals: {
      get: async (_, id) => stored.find((each) => each.id === id) ?? Promise.reject(new PcxError("not_found", id)),
    },
    notify: async (some) => void told.push(...some.map(({ name, payload }) => `${name} ${payload.id}`)),
  };
  const keys = async (prefix) => (await mesh.state.list("events", { prefix, limit: 1000 })).length;
  return { ...deps, deps, told, keys, dispatcher: new Dispatcher(deps) };
}

test("an event whose process died while it stored the fact is handed out only if the fact is there", async () => {
  const { events, dispatcher, told, keys } = await setUp([question("asked"), question("answered", YES)]);
  const cutShort = [
    approvalRequested(question("asked")),
    approvalRequested(question("not-yet")),
    approvalRequested(question("never", { askedAt: ago(HOUR) })),
    approvalDecided(question("answered", YES)),
    approvalDecided(question("answered", { ...YES, status: "rejected", decidedBy: "bob" })),
  ];
  for (const event of cutShort) void events.publishAround(event, () => new Promise(() => {}));
  await expect.poll(() => keys(TENTATIVE)).toBe(5);
  await dispatcher.settleTentative();
  await dispatcher.handOut();
  expect(told.sort()).toEqual(["approval.decided answered", "approval.requested asked"]);
  expect(await keys(TENTATIVE)).toBe(2);
});

test("an event stays until it is handed out, is handed out once, and is forgotten in time", async () => {
  const { mesh, events, deps, dispatcher, told, keys } = await setUp();
  const event = approvalRequested(question("a"));
  const fail = () => Promise.reject(new PcxError("unavailable", "down"));
  const broken = new Dispatcher({ ...deps, notify: fail, startWorkflows: fail });
  await events.publish(event);
  await expect(broken.handOut()).rejects.toThrow("down");
  await dispatcher.handOut();
  await events.publish(event);
  await events.publish(approvalRequested(question("old", { askedAt: ago(REMEMBERED_MS + 2 * DAY) })));
  await dispatcher.handOut();
  expect(told).toEqual(["approval.requested a"]);

  const started = [];
  const working = new Dispatcher({ ...deps, startWorkflows: async ({ id }) => void started.push(id) });
  await expect(broken.startWorkflows()).rejects.toThrow("down");
  for (let round = 0; round < 2; round++) await working.startWorkflows();
  expect(started).toEqual([event.id]);

  await mesh.state.put("events", "seen/20200101/evt_20200101_0", Buffer.of());
  expect([await dispatcher.forgetOld(), await dispatcher.forgetOld(), await keys("seen/")]).toEqual([true, false, 1]);
});

test("a page of events that cannot start their workflows holds up no later one, and is dropped in time", async () => {
  const { events, deps, keys } = await setUp();
  const started = [];
  const startWorkflows = async ({ payload: { id } }) => {
    if (id.startsWith("stuck")) throw new PcxError("unavailable", "down");
    started.push(id);
  };
  const dispatcher = new Dispatcher({ ...deps, startWorkflows });
  const stuck = Array.from({ length: PAGE }, (_, at) => question(`stuck-${at}`, { askedAt: ago(HOUR) }));
  await Promise.all([...stuck, question("later")].map((each) => events.publish(approvalRequested(each))));
  while (await dispatcher.handOut());
  await expect(dispatcher.startWorkflows()).rejects.toThrow("down");
  await dispatcher.startWorkflows();
  expect(started).toEqual(["later"]);
  await expect(dispatcher.startWorkflows()).rejects.toThrow("down");

  vi.setSystemTime(Date.now() + REMEMBERED_MS + 2 * DAY);
  onTestFinished(() => void vi.useRealTimers());
  for (let round = 0; round < 2; round++) await dispatcher.startWorkflows();
  expect(await keys("starting/")).toBe(0);
});

test("approvals that were asked and decided while no host followed the commits are published by the next", async () => {
  const { mesh, store, events, dispatcher, told } = await setUp();
  const change = async (before, after) => {
    const changes = [
      { key: `approval/default/${after.id}`, before: before && { value: before }, after: { value: after } },
    ];
    await mesh.config.append({ at: Date.now(), author: "", reason: "", changes }, await mesh.config.head());
    await store.replica.catchUp();
  };
  await change(null, question("waiting"));
  await change(null, question("closed", YES));
  await new ApprovalCommits(mesh, store, events).begin();
  await change(null, question("a"));
  await change(question("a"), question("a", YES));
  await change(question("a", YES), question("a", { ...YES, status: "superseded" }));
  await new ApprovalCommits(mesh, store, events).follow();
  await dispatcher.handOut();
  expect(told.sort()).toEqual(["approval.decided a", "approval.requested a", "approval.requested waiting"]);
});
