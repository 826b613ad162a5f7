import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { encodeJson } from "../../mesh/format.ts";
import { compileLimits } from "./limit.ts";
import { LimiterRegistry } from "./registry.ts";
import { Shares } from "./shares.ts";
import { Ticket } from "./ticket.ts";

const wait = (ms) => vi.advanceTimersByTimeAsync(ms);

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

/** Gateways on a simulated clock and wire, before an upstream that counts what it is sent. */
function simulate(limits) {
  vi.clearAllTimers();
  const inboxes = new Set<{ topic; listener; link }>();
  const wire = { loses: (_topic) => false, topics: [] as string[] };
  const upstream = { open: 0, mostOpen: 0, arrivals: [] as number[] };
  const publish = (topic, body, sender) => {
    wire.topics.push(topic);
    if (wire.loses(topic)) return;
    for (const inbox of inboxes) {
      if (inbox.topic === topic) setTimeout(() => inbox.link.up && inbox.listener(body, sender), 1);
    }
  };

  function start(name) {
    const link = { up: true, alive: true };
    const broadcast = {
      publish: (topic, body) => link.up && publish(topic, body, name),
      subscribe(topic, listener) {
        const inbox = { topic, listener, link };
        inboxes.add(inbox);
        return () => inboxes.delete(inbox);
      },
      isUnheard: async (topic) => ![...inboxes].some((inbox) => inbox.topic === topic && inbox.link.alive),
    };
    const shares = new Shares(name, broadcast, { remembered: 1, remember() {} });
    const registry = new LimiterRegistry(shares);
    const ends = new Set<() => void>();

    /** The outcome is a status, once there is one. */
    function send(ms, compiled = compileLimits("api", "connection api", limits)) {
      const request = { outcome: "waiting", detail: "", end };
      const ticket = new Ticket(registry.for(compiled), {
        onAdmitted() {
          if (!link.alive) return;
          request.outcome = "open";
          upstream.mostOpen = Math.max(upstream.mostOpen, ++upstream.open);
          upstream.arrivals.push(Date.now());
          if (ms < Infinity) setTimeout(end, ms);
        },
        fail: ({ code, detail }) => Object.assign(request, { outcome: code, detail }),
      });
      function end() {
        if (request.outcome === "open") upstream.open--;
        if (ends.delete(end) && ["open", "waiting"].includes(request.outcome)) request.outcome = "ended";
        ticket.release();
      }
      ends.add(end);
      ticket.acquire();
      return request;
    }
    function end(goodbye) {
      Object.assign(link, { up: goodbye && link.up, alive: false });
      for (const each of ends) each();
      shares.close();
      link.up = false;
    }
    return { name, link, send, stop: () => end(true), kill: () => end(false) };
  }

  async function startAll(count) {
    const gateways = [];
    while (gateways.length < count) {
      gateways.push(start(`gateway-${gateways.length}`));
      await wait(37);
    }
    await wait(1000);
    return gateways;
  }
  return { start, startAll, upstream, wire, publish };
}

const steps = fc.array(
  fc.record({
    event: fc.constantFrom("start", "stop", "kill", "restart", "lose", "nothing"),
    pick: fc.nat(9),
    ms: fc.integer({ min: 0, max: 1200 }),
  }),
  { minLength: 3, maxLength: 8 },
);

/** Keeps every gateway busy while the fleet changes, and then requires that each still serves. */
async function churn(limits, schedule) {
  const { start, startAll, upstream, wire } = simulate({ ...limits, queue: "300ms" });
  const gateways = await startAll(2);
  let turn = 0;
  const load = setInterval(() => gateways[turn++ % gateways.length].send(20 + (turn % 7) * 60), 45);
  for (const [index, { event, pick, ms }] of schedule.entries()) {
    const at = pick % gateways.length;
    if (event === "start") gateways.push(start(`late-${index}`));
    else if (event === "lose") wire.loses = (topic) => topic.startsWith("limits-") && wire.topics.length % 5 === 0;
    else if (event === "restart") {
      gateways[at].kill();
      gateways[at] = start(gateways[at].name);
    } else if (event !== "nothing" && gateways.length > 1) gateways.splice(at, 1)[0][event]();
    await wait(ms);
    wire.loses = () => false;
  }
  clearInterval(load);
  await wait(5000);
  for (const gateway of gateways) {
    const last = gateway.send(1);
    await wait(1000);
    expect(last.outcome).toBe("ended");
  }
  return upstream;
}

test("a concurrency is reached and never passed, while gateways come and go and messages are lost", async () => {
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 1, max: 3 }), steps, async (concurrency, schedule) => {
      const { mostOpen } = await churn({ concurrency }, [{ event: "nothing", pick: 0, ms: 500 }, ...schedule]);
      expect(mostOpen).toBe(concurrency);
    }),
    { numRuns: 20 },
  );
});

test("a rate's bucket is handed on from one coordinator to the next", async () => {
  const { start, startAll, upstream } = simulate({ rate: "1/min", queue: "0s" });
  const gateways = await startAll(2);
  for (const event of ["kill", "stop", "kill", "stop"]) {
    gateways[0].send(1);
    await wait(10);
    gateways.shift()[event]();
    gateways.push(start(`after-${Date.now()}`));
    await wait(2000);
  }
  const refused = gateways[1].send(1);
  await wait(10);
  expect(refused.detail).toContain("connection api is at its limit of 1/min;");
  expect(upstream.arrivals).toHaveLength(1);
  await wait(52_000);
  gateways[1].send(1);
  await wait(10);
  expect(upstream.arrivals).toHaveLength(2);
});

test.for([0, 1, 2])("the place of gateway %i is kept for 30 s if it is silent, and 3 s if it is dead", async (at) => {
  for (const [fault, keptMs, freeMs] of [
    [(gateway) => (gateway.link.up = false), 29_000, 3000],
    [(gateway) => gateway.kill(), 1000, 2000],
  ]) {
    const gateways = await simulate({ concurrency: 1, queue: "1min" }).startAll(3);
    gateways[at].send(Infinity);
    await wait(10);
    fault(gateways[at]);
    const next = gateways[(at + 1) % 3].send(Infinity);
    await wait(keptMs);
    expect(next.outcome).toBe("waiting");
    await wait(freeMs);
    expect(next.outcome).toBe("open");
  }
});

test("cut off, gateways serve those that waited; and what they admitted counts once they are back", async () => {
  const gateways = await simulate({ concurrency: 1, queue: "0s" }).startAll(2);
  for (const { link } of gateways) link.up = false;
  const during = gateways.map(({ send }) => send(Infinity));
  await wait(1500);
  expect(during.map(({ outcome }) => outcome)).toEqual(["open", "open"]);
  for (const { link } of gateways) link.up = true;
  await wait(1500);
  for (const [ended, outcome] of [
    [during[0], "rate_limited"],
    [during[1], "open"],
  ]) {
    ended.end();
    await wait(10);
    const next = gateways[0].send(Infinity);
    await wait(10);
    expect(next.outcome).toBe(outcome);
  }
});

test("a large limit admits at once, and so does a small one while an older gateway runs", async () => {
  const { startAll, publish } = simulate({ concurrency: 64 });
  const [, gateway] = await startAll(2);
  expect(gateway.send(1).outcome).toBe("waiting");
  expect(gateway.send(1, compileLimits("big", "", { concurrency: 65, rate: "101/s" })).outcome).toBe("open");
  publish("shares", encodeJson({ round: 1, claims: [] }), "older");
  await wait(10);
  expect(gateway.send(1).outcome).toBe("open");
  publish("shares", encodeJson({ round: 1, claims: [], leaving: true }), "older");
  await wait(10);
  expect(gateway.send(1).outcome).toBe("waiting");
});

test("a request under a small limit and a busy large one passes neither, and is not starved", async () => {
  const { startAll, upstream } = simulate({});
  const [, gateway] = await startAll(2);
  const caller = compileLimits("caller", "", { rate: "200/s", queue: "10s" });
  const both = [...compileLimits("api", "", { concurrency: 1, queue: "10s" }), ...caller];
  const [, mixed] = [220, 1, 300].map((count) =>
    Array.from({ length: count }, () => gateway.send(1, count === 1 ? both : caller)),
  );
  await wait(1300);
  expect(mixed[0].outcome).toBe("ended");
  expect(upstream.arrivals.length).toBeLessThanOrEqual(200 + 260);
});

test("hundreds that wait are asked for again after a change of coordinator, and each is admitted once", async () => {
  const { startAll, upstream } = simulate({ concurrency: 50, queue: "1min" });
  const [first, , third] = await startAll(3);
  for (let count = 0; count < 500; count++) third.send(100);
  await wait(150);
  first.kill();
  await wait(2500);
  expect([upstream.arrivals.length, upstream.mostOpen]).toEqual([500, 50]);
});
