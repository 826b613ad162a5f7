import { PassThrough } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { createGuard } from "../../netguard/guard.ts";
import { parseRange } from "../../netguard/ranges.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";
import { until } from "../../testkit/gateway.ts";
import { many, stopClock } from "../../testkit/limits.ts";
import { startRawUpstream } from "../../testkit/upstream.ts";
import { SocketBudget } from "../limits/socket-budget.ts";
import { timeoutsOf } from "../limits/timeouts.ts";
import { Watchdog } from "../limits/watchdog.ts";
import { Dialer } from "./dialer.ts";
import { InterimReplies } from "./interim-replies.ts";
import { Pools } from "./pool.ts";
import { PooledConnection } from "./pooled-connection.ts";
import { Transfer } from "./transfer.ts";

/** Real pools, to an upstream that holds requests for /hold. While `dials.held` is a list, each dial waits in it. */
async function startPools(header = "", isOverloaded = () => false) {
  const asked = [];
  const reply = `HTTP/1.1 204 OK\r\n${header}\r\n`;
  const { port, url } = await startRawUpstream((socket) =>
    socket.on("data", (head) => {
      const path = String(head).split(" ")[1];
      asked.push({ path, answer: () => socket.write(reply) });
      if (path !== "/hold") socket.write(reply);
    }),
  );
  const guard = createGuard({});
  const dials = { held: undefined, sockets: [] };
  async function dial(...terms) {
    if (dials.held) await new Promise((resolve) => dials.held.push(resolve));
    const socket = await guard.dial(...terms);
    dials.sockets.push(socket);
    return socket;
  }
  const pools = new Pools(new Dialer({ dial }, new SocketBudget(10_000)), isOverloaded);
  onTestFinished(() => {
    pools.close();
    guard.close();
  });
  const destination = { origin: url, host: "127.0.0.1", port, granted: [parseRange("127.0.0.1/32")], poolKey: "a" };

  function send(target = "/", method = "GET") {
    let transfer: Transfer;
    const done = new Promise((end, fail) => {
      const sinkFor = () => ({ head() {}, end });
      const observer = { watchdog: new Watchdog(), onSending() {}, onBodySent() {}, sinkFor, fail };
      const request = { destination, timeouts: timeoutsOf(), method, target, headers: [], body: null };
      transfer = new Transfer(pools, request, observer);
      transfer.start();
    }).then(() => new Promise(setImmediate));
    return { done, cancel: () => transfer.cancel() };
  }
  return { send, asked, dials, pools };
}

test("a dial whose request has left finishes into the pool, and the request is not sent", async () => {
  const { send, asked, dials, pools } = await startPools();
  dials.held = [];
  send("/left").cancel();
  dials.held[0]();
  await until(() => pools.idleCount === 1);
  await send("/next").done;
  expect([dials.sockets.length, asked.map(({ path }) => path)]).toEqual([1, ["/next"]]);
});

test("a socket on which the upstream spoke before it was asked carries no request", async () => {
  const socket = Object.assign(new PassThrough(), { remoteAddress: "127.0.0.1" });
  const connection = new PooledConnection("http://127.0.0.1", { socket }, () => {});
  onTestFinished(() => connection.destroy());
  expect(connection.isReusable).toBe(true);
  socket.push("HTTP/1.1 408 Request Timeout\r\n\r\n");
  expect(connection.isReusable).toBe(false);
});

test("a request that leaves before it is written keeps its socket, and so does a read that is answered in 100 ms", async () => {
  const { send, asked, dials, pools } = await startPools();
  const settle = async (condition) => {
    while (!condition()) await new Promise(setImmediate);
  };
  stopClock();
  await send("/first").done;
  send("/left").cancel();
  await settle(() => pools.idleCount === 1);

  async function abandon(method: string) {
    const [before, { cancel }] = [asked.length, send("/hold", method)];
    await settle(() => asked.length > before);
    cancel();
    return dials.sockets.at(-1);
  }
  const kept = await abandon("GET");
  asked.at(-1).answer();
  await settle(() => pools.idleCount === 1);
  vi.advanceTimersByTime(100);
  expect([kept.destroyed, await abandon("GET")]).toEqual([false, kept]);
  vi.advanceTimersByTime(100);
  expect([kept.destroyed, (await abandon("POST")).destroyed]).toEqual([true, true]);
  expect(asked.map(({ path }) => path)).not.toContain("/left");
});

test("while more requests wait than can be dialled for, a read whose caller has left gets 1 s", async () => {
  const { send, asked, dials } = await startPools();
  stopClock();
  const { cancel } = send("/hold");
  while (asked.length === 0) await new Promise(setImmediate);
  dials.held = [];
  many(17, () => send().done.catch(() => {}));
  cancel();
  vi.advanceTimersByTime(SECOND - 1);
  expect(dials.sockets[0].destroyed).toBe(false);
  vi.advanceTimersByTime(1);
  expect(dials.sockets[0].destroyed).toBe(true);
});

/** A pool whose one socket has just served 40 requests and is now held, in an event loop that is never idle. */
async function startBusyPool() {
  const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now());
  const cpu = { isBusy: true, isOverloaded: false };
  const spin = () => cpu.isBusy && setImmediate(spin);
  onTestFinished(() => {
    cpu.isBusy = false;
    clock.mockRestore();
  });
  const { send, asked, dials } = await startPools("", () => cpu.isOverloaded);
  for (let count = 0; count < 40; count++) await send().done;
  send("/hold");
  await until(() => asked.length === 41);
  dials.held = [];
  spin();
  const waiting = many(30, (number) => send(`/${number}`).done);
  // Timers fire in order, so the pool has looked at the CPU by then.
  await sleep(10);
  expect(dials.held).toEqual([]);
  return { send, asked, dials, cpu, clock, waiting };
}

test("with no CPU to spare, requests wait in order for sockets that come back quickly, and nothing is dialled", async () => {
  const { asked, dials, waiting } = await startBusyPool();
  asked.at(-1).answer();
  await Promise.all(waiting);
  expect([dials.held, asked.slice(41).map(({ path }) => path)]).toEqual([[], many(30, (number) => `/${number}`)]);
});

test.for([
  ["the CPU has time", ({ cpu }) => Object.assign(cpu, { isBusy: false })],
  ["the gateway is overloaded", ({ cpu }) => Object.assign(cpu, { isOverloaded: true })],
  ["more wait than have lately been served", ({ send }) => many(11, () => send())],
  ["the sockets stop coming back", ({ clock }) => clock.mockReturnValue(performance.now() + 100)],
])("they are dialled for once %s", async ([, change]) => {
  const pool = await startBusyPool();
  change(pool);
  await until(() => pool.dials.held.length === 16);
  pool.asked.at(-1).answer();
  await Promise.all(pool.waiting);
  expect(pool.dials.held).toHaveLength(16);
});

test("16 dials start at once, and waiting requests take the first free socket, newest first while many wait", async () => {
  const { send, asked, dials } = await startPools();
  send("/hold");
  await until(() => asked.length === 1);
  dials.held = [];
  const waiting = many(18, (at) => send(`/${at}`).done);
  expect(dials.held).toHaveLength(16);
  asked[0].answer();
  await Promise.all(waiting);
  expect(asked.slice(1).map(({ path }) => Number(path.slice(1)))).toEqual([17, 16, ...many(16, (at) => at)]);
  expect(dials.sockets).toHaveLength(1);
});

test("more dials start at once while they stay as quick as the first, and fewer when they slow down", async () => {
  stopClock();
  const { send, dials } = await startPools();
  dials.held = [];
  many(100, () => send("/hold").done.catch(() => {}));
  async function finishDials(afterMs: number) {
    const due = dials.sockets.length + dials.held.length;
    vi.advanceTimersByTime(afterMs);
    for (const finish of dials.held.splice(0)) finish();
    while (dials.sockets.length < due) await new Promise(setImmediate);
    await new Promise(setImmediate);
    return dials.held.length;
  }
  expect([await finishDials(100), await finishDials(500)]).toEqual([32, 4]);
});

test("an idle upstream socket is closed after 15 s, whether or not it was ever used", async () => {
  const { send, dials, pools } = await startPools();
  stopClock();
  const [used, left] = [send(), send()];
  left.cancel();
  await used.done;
  while (pools.idleCount < 2) await new Promise(setImmediate);
  vi.advanceTimersByTime(15 * SECOND - 1);
  expect(dials.sockets.map(({ destroyed }) => destroyed)).toEqual([false, false]);
  vi.advanceTimersByTime(1);
  expect(dials.sockets.map(({ destroyed }) => destroyed)).toEqual([true, true]);
});

test("an upstream may name a longer idle time, but its socket takes nothing new after 5 min", async () => {
  const { send, dials } = await startPools("Keep-Alive: timeout=3600\r\n");
  stopClock();
  await send().done;
  vi.advanceTimersByTime(5 * MINUTE - 1);
  await send().done;
  expect(dials.sockets).toHaveLength(1);
  vi.advanceTimersByTime(1);
  await send().done;
  expect(dials.sockets.map(({ destroyed }) => destroyed)).toEqual([true, false]);
});

test.for([
  [1024, "one pool", () => "a"],
  [10_000, "all pools", (at) => `${at}`],
])("%i idle sockets are kept in %s, and the next is closed", ([most, , poolKeyOf]) => {
  const pools = new Pools();
  const closed = [];
  for (let at = 0; at <= most; at++) {
    const connection = { isReusable: true, node: {}, lease: { markIdle() {} }, destroy: () => closed.push(at) };
    pools.for({ poolKey: poolKeyOf(at) }).giveBack(connection);
  }
  expect(closed).toEqual([most]);
});

test("only the status of a 100 Continue is changed, wherever the bytes are split", () => {
  const interim = fc.constantFrom("HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Hints\r\nA: 100\r\n\r\n", "\r\n");
  const final = fc.constantFrom("HTTP/1.1 200 OK", "\r\nHTTP/1.1 200 OK", "HTTP/1.1 101 OK", "ICE/1.0 210 OK");
  fc.assert(
    fc.property(fc.array(interim, { maxLength: 3 }), final, fc.integer({ min: 1, max: 40 }), (heads, line, size) => {
      const rest = `${line}\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n`;
      const bytes = Buffer.from(heads.join("") + rest);
      const replies = new InterimReplies();
      replies.expectReply();
      for (let at = 0; at < bytes.length; at += size) replies.watch(bytes.subarray(at, at + size));
      expect(String(bytes)).toBe(heads.join("").replaceAll(" 100 C", " 102 C") + rest);
    }),
  );
});
