import { join } from "node:path";
import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { createListeners } from "../../mesh/listeners.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { fleetSizeIn } from "./fleet-size.ts";
import type { Limiter } from "./limiter.ts";
import { LimiterRegistry } from "./registry.ts";
import { Shares } from "./shares.ts";

const STEP_MS = 50;
const sum = (amounts: number[]) => amounts.reduce((total, amount) => total + amount, 0);

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

/** Gateways on a simulated clock, whose rounds are out of step. Each can be cut off from the wire. */
function simulate(
  count: number,
  limits: { perSecond?: number; concurrency?: number },
  { remembered = 1, up = true } = {},
) {
  vi.clearAllTimers();
  const limit = { key: "api", holder: "api", perSecond: Infinity, concurrency: Infinity, queueMs: 0, ...limits };
  const wire = createListeners<[string, Uint8Array, string]>();
  const gateways = Array.from({ length: count }, (_, index) => {
    const link = { up };
    const broadcast: Broadcast = {
      publish: (topic, body) => link.up && setTimeout(wire.emit, 1, topic, body, `gateway-${index}`),
      subscribe: (wanted, listener) =>
        wire.add((topic, body, sender) => link.up && topic === wanted && listener(body, sender)),
    };
    const size = { remembered, remember: (now: number) => (size.remembered = now) };
    const shares = new Shares(`gateway-${index}`, broadcast, size);
    vi.advanceTimersByTime(37);
    return { link, shares, limiters: new LimiterRegistry(shares), open: [] as Limiter[] };
  });

  /** Each gateway is offered so many requests a step, which last one step. Returns what each let in, a step. */
  function run(ms: number, offered: number[]) {
    const admitted = gateways.map(() => 0);
    let mostAtOnce = 0;
    for (let step = 0; step < ms / STEP_MS; step++) {
      for (const [index, { limiters, open }] of gateways.entries()) {
        for (const limiter of open.splice(0)) limiter.leave();
        for (let request = 0; request < (offered[index] ?? 0); request++) {
          const [limiter] = limiters.for([limit]) as [Limiter];
          if (!limiter.hasRoom()) continue;
          limiter.enter();
          open.push(limiter);
        }
        admitted[index] = (admitted[index] as number) + open.length;
      }
      mostAtOnce = Math.max(mostAtOnce, sum(gateways.map(({ open }) => open.length)));
      vi.advanceTimersByTime(STEP_MS);
    }
    return { rates: admitted.map((total) => (total * 1000) / ms), mostAtOnce };
  }
  const cutAll = () => gateways.map(({ link }) => (link.up = false));
  return { gateways, run, cutAll };
}

const near = (amount: number) => expect.toSatisfy((found: number) => Math.abs(found - amount) <= 3, `near ${amount}`);
const loads = (size: number) => fc.array(fc.oneof(fc.constant(0), fc.nat(20)), { minLength: size, maxLength: size });
const phases = fc.integer({ min: 1, max: 5 }).chain((size) => fc.array(loads(size), { minLength: 1, maxLength: 3 }));

test("however the load lies and moves, the fleet settles within a tenth of a rate, or serves all if that is less", () => {
  fc.assert(
    fc.property(fc.integer({ min: 101, max: 300 }), phases, (perSecond, offers) => {
      const { run } = simulate(offers[0]?.length as number, { perSecond });
      run(1000, []);
      for (const offered of offers) {
        run(3000, offered);
        const due = Math.min(perSecond, (sum(offered) * 1000) / STEP_MS);
        expect(Math.abs(sum(run(10_000, offered).rates) - due)).toBeLessThanOrEqual(due / 10);
      }
    }),
    { numRuns: 40 },
  );
});

test("a large concurrency settles at the limit, and passes it on the way by less than two for each gateway", () => {
  fc.assert(
    fc.property(fc.integer({ min: 65, max: 90 }), phases, (concurrency, offers) => {
      const size = offers[0]?.length as number;
      const { run } = simulate(size, { concurrency });
      run(1000, []);
      for (const offered of offers.map((load) => load.map((some) => 4 * some))) {
        expect(run(3000, offered).mostAtOnce).toBeLessThan(concurrency + 2 * size);
        const { mostAtOnce, rates } = run(3000, offered);
        expect(mostAtOnce).toBeLessThanOrEqual(concurrency);
        expect(rates.map((rate) => rate > 0)).toEqual(offered.map((some) => some > 0));
      }
    }),
    { numRuns: 30 },
  );
});

test("cut off, each gateway keeps its last share, also through a long quiet", () => {
  const { run, cutAll } = simulate(2, { perSecond: 100 });
  run(3000, [1, 20]);
  cutAll();
  run(3000, [20, 20]);
  expect(run(10_000, [20, 20]).rates).toEqual([near(20), near(80)]);
  run(60_000, []);
  run(1000, [20, 20]);
  expect(run(10_000, [20, 20]).rates).toEqual([near(20), near(80)]);
});

test.for([300, 5000])("a limit that is first used %i ms into an outage is not taken whole by each", (ms) => {
  const { run, cutAll } = simulate(4, { perSecond: 100 });
  run(3000, []);
  cutAll();
  run(ms, []);
  run(1000, [20, 20, 20, 20]);
  expect(run(10_000, [20, 20, 20, 20]).rates).toEqual(Array(4).fill(near(25)));
});

test("a silent gateway's share is kept for it for 30 s, and that of one that says goodbye is free at once", () => {
  const { run, gateways } = simulate(3, { perSecond: 90 });
  const [, silent, leaving] = gateways;
  run(3000, [20, 20, 20]);
  if (silent) silent.link.up = false;
  expect(run(10_000, [20, 20, 20]).rates).toEqual([near(30), near(30), near(30)]);
  leaving?.shares.close();
  expect(run(15_000, [20, 20]).rates).toEqual([near(45), near(30), 0]);
  run(6000, [20]);
  expect(run(10_000, [20]).rates[0]).toEqual(near(90));
  if (silent) silent.link.up = true;
  // It missed the goodbye, and so waits out that silence too.
  run(33_000, [20, 20]);
  expect(run(10_000, [20, 20]).rates).toEqual([near(45), near(45), 0]);
});

test("a gateway that starts cut off takes its part of the fleet that it remembers, and all once it is alone", () => {
  const { run, gateways } = simulate(1, { perSecond: 100 }, { remembered: 4, up: false });
  run(3000, [20]);
  expect(run(10_000, [20]).rates).toEqual([near(25)]);
  for (const { link } of gateways) link.up = true;
  run(4000, [20]);
  expect(run(10_000, [20]).rates).toEqual([near(100)]);
});

test("the fleet's size outlasts a restart", async () => {
  vi.useRealTimers();
  const file = join(scratchFolder(), "fleet-size");
  expect(fleetSizeIn(file).remembered).toBe(1);
  fleetSizeIn(file).remember(4);
  await expect.poll(() => fleetSizeIn(file).remembered).toBe(4);
});
