import { expect, onTestFinished, test } from "vitest";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { Backlogs, countsOf, MAX_KEPT_EVENTS, sizeOf } from "./backlog.ts";
import { NOTICE_BURST, Sender } from "./sender.ts";

const receiver = { workspace: "default", rule: "r" };
const eventsOf = (name, count, from = 0) =>
  Array.from({ length: count }, (_, at) => ({ id: `${name}${from + at}`, name, at: new Date().toISOString() }));

async function startSender(answer = async () => ({})) {
  const backlogs = new Backlogs((await startEmbeddedMesh()).state);
  const sent = [];
  const stopping = new AbortController();
  const send = (_, batch) => answer(sent.push(batch));
  const sender = new Sender(receiver, { backlogs, send }, stopping.signal);
  onTestFinished(() => {
    stopping.abort();
    return sender.retryNow();
  });
  const add = (events) => backlogs.add(receiver, { events, omitted: {} }).then(() => sender.wake());
  const isEmpty = () => expect.poll(() => backlogs.get(receiver)).toBeUndefined();
  return { backlogs, sender, sent, add, isEmpty };
}

test("a burst goes one notice an event, and the event after it waits", async () => {
  const { backlogs, sent, add, isEmpty } = await startSender();
  await add(eventsOf("run.failed", NOTICE_BURST));
  await isEmpty();
  await add(eventsOf("run.failed", 1, NOTICE_BURST));
  await add(eventsOf("run.failed", 1, NOTICE_BURST));
  expect(sent.map(sizeOf)).toEqual(Array(NOTICE_BURST).fill(1));
  expect(sizeOf(await backlogs.get(receiver))).toBe(1);
});

test("a flood is one summary that counts it all, crowds out no other event, and keeps what comes meanwhile", async () => {
  const { sent, add, isEmpty } = await startSender(async (number) => {
    if (number === 1) await add(eventsOf("run.failed", 3, 1000));
    return {};
  });
  await add([...eventsOf("run.failed", MAX_KEPT_EVENTS + 1), ...eventsOf("approval.requested", 1)]);
  await isEmpty();
  expect(sent.map(countsOf)).toEqual([
    { "run.failed": MAX_KEPT_EVENTS + 1, "approval.requested": 1 },
    { "run.failed": 3 },
  ]);
  expect(sent[0].events).toHaveLength(MAX_KEPT_EVENTS + 1);
  expect(sent[0].events.at(-1).name).toBe("approval.requested");
});

test("a receiver's Retry-After is waited for", async () => {
  const times = [];
  const { add, isEmpty } = await startSender(async (number) => {
    times.push(performance.now());
    return number === 1 ? { failure: "status 429", retryAfter: "1.5" } : {};
  });
  await add(eventsOf("run.failed", 1));
  await isEmpty();
  expect(times[1] - times[0]).toBeGreaterThan(1400);
});
