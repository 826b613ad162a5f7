import { once } from "node:events";
import { PassThrough } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { MiB } from "../proto/units.ts";
import { many, text } from "../testkit/limits.ts";
import { readWhole } from "./credentials/whole-body.ts";
import { Gates } from "./limits/gates.ts";
import { WholeBodies } from "./models/whole-bodies.ts";
import { Pools } from "./outbound/pool.ts";
import { loggedPath } from "./outbound/request-head.ts";

/** Sent again and again, so that filling a bound takes no memory. */
const BLOCK = Buffer.alloc(32 * MiB);

/** As much of an exchange as reading a body needs. It ends with the test, or when told to. */
function openExchange() {
  const listeners = [];
  const exchange = {
    finished: false,
    onFinish: (listener) => listeners.push(listener),
    expectProgress() {},
    progress() {},
    fail(fault) {
      Object.assign(exchange, { finished: true, fault });
      for (const listener of listeners.splice(0)) listener();
    },
  };
  onTestFinished(() => exchange.fail());
  return exchange;
}

async function stalledAfter(chunk: Buffer, read) {
  const body = new PassThrough();
  const exchange = openExchange();
  read(exchange, body);
  if (!body.write(chunk)) await once(body, "drain");
  await new Promise(setImmediate);
  return exchange;
}

const bodies = new WholeBodies();

test.for([
  [
    256,
    "bodies to sign",
    (exchange, body) => readWhole(exchange, { timeouts: {} }, body, BLOCK.length).catch(exchange.fail),
  ],
  [1024, "model requests", (exchange, body) => bodies.read(exchange, body, 60_000, () => {})],
])("a gateway holds %i MB of %s, and has room again when one ends", async ([megabytes, , read]) => {
  const open = await Promise.all(many(megabytes / 32, () => stalledAfter(BLOCK, read)));
  expect(open.filter(({ finished }) => finished)).toEqual([]);
  expect((await stalledAfter(Buffer.of(1), read)).fault).toMatchObject({ code: "overloaded" });
  open[0].fail();
  expect((await stalledAfter(Buffer.of(1), read)).finished).toBe(false);
});

test("a gateway tracks 200,000 limits, and past that serves only those that it has", () => {
  const gates = new Gates({ claim() {} });
  onTestFinished(() => gates.close());
  const use = (at) => gates.for([{ key: `${at}`, holder: "", perSecond: 1, concurrency: 1, queueMs: 0 }]);
  for (let at = 0; at < 200_000; at++) use(at);
  expect(() => use(200_000)).toThrow("tracking 200000 limits");
  expect(use(0)).toHaveLength(1);
});

test.for([
  [1024, "one pool", () => "a"],
  [10_000, "all pools", (at) => `${at}`],
])("%i idle sockets are kept in %s, and the next is closed", async ([most, , poolKeyOf]) => {
  const pools = new Pools();
  const closed = [];
  for (let at = 0; at <= most; at++)
    pools.giveBack({ poolKey: poolKeyOf(at), worthKeeping: true, destroy: () => closed.push(at) });
  await Promise.resolve();
  expect(closed).toEqual([most]);
});

test("a record's path is cut after 2,048 characters", () => {
  expect([loggedPath(text(2048)), loggedPath(text(2049))]).toEqual([text(2048), text(2048)]);
});
