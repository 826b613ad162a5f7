import { once } from "node:events";
import { constants } from "node:http2";
import { expect, onTestFinished, test, vi } from "vitest";
import { createGuard } from "../../netguard/guard.ts";
import { parseRange } from "../../netguard/ranges.ts";
import { until } from "../../testkit/gateway.ts";
import { answerOn, startHttp2Upstream } from "../../testkit/http2.ts";
import { stopClock } from "../../testkit/limits.ts";
import { LOOPBACK } from "../../testkit/upstream.ts";
import { SocketBudget } from "../limits/socket-budget.ts";
import { timeoutsOf } from "../limits/timeouts.ts";
import { Watchdog } from "../limits/watchdog.ts";
import { endpointOf } from "./destination.ts";
import { Dialer } from "./dialer.ts";
import { Http2Pools } from "./http2-pool.ts";
import { Http2Session, MAX_SILENCE_MS, SESSION_IDLE_MS } from "./http2-session.ts";
import { Http2Transfer } from "./http2-transfer.ts";
import { MAX_SOCKET_AGE_MS } from "./pooled-connection.ts";

/** With room for one socket. */
async function setUp(handler = (stream) => stream.pipe(stream)) {
  const upstream = await startHttp2Upstream(handler);
  const guard = createGuard();
  onTestFinished(() => guard.close());
  const budget = new SocketBudget(2);
  const destination = { ...endpointOf(new URL(upstream.url)), granted: LOOPBACK.map(parseRange), poolKey: "one" };
  const dialer = new Dialer(guard, budget);
  const open = () => Http2Session.open(dialer, destination, 5000, { onRoom() {}, onRetired() {} });
  return { budget, open, dialer, destination };
}

test("a session counts in the budget of sockets, and gives up its place only while it has no stream", async () => {
  const { budget, open } = await setUp();
  const session = await open();
  const stream = session.request({ ":method": "POST" }, {});
  await expect(open()).rejects.toMatchObject({ code: "overloaded" });
  await answerOn(stream.end("done"));
  session.release(false);
  expect((await open()).hasRoom).toBe(true);
  expect([session.hasRoom, budget.open]).toEqual([false, 1]);
});

test("an old session, or one that has gone silent, takes no new stream, and closes after its last", async () => {
  const { budget, open } = await setUp();
  for (const answers of [true, false]) {
    const session = await open();
    const askedAt = performance.now();
    const stream = session.request({ ":method": "POST" }, {});
    session.checkFitness(askedAt + MAX_SILENCE_MS - 1);
    expect(session.hasRoom).toBe(true);
    if (answers) {
      stream.write("early");
      await once(stream, "data");
      session.noteAnswer();
    }
    session.checkFitness(performance.now() + MAX_SILENCE_MS + 1);
    expect(session.hasRoom).toBe(answers);
    session.checkFitness(performance.now() + MAX_SOCKET_AGE_MS + 1);
    expect(session.hasRoom).toBe(false);

    expect((await answerOn(stream.end("late"))).text).toBe("late");
    session.release(false);
    await until(() => budget.open === 0);
  }
});

test("a session that has had no stream for a while takes no more", async () => {
  const { open } = await setUp();
  stopClock();
  const session = await open();
  vi.advanceTimersByTime(SESSION_IDLE_MS - 1);
  expect(session.hasRoom).toBe(true);
  vi.advanceTimersByTime(1);
  expect(session.hasRoom).toBe(false);
});

test("an upstream that cancels a call past its deadline is not at fault, and one that does so earlier is", async () => {
  const { dialer, destination } = await setUp((stream) => stream.close(constants.NGHTTP2_CANCEL));
  const pools = new Http2Pools(dialer);
  onTestFinished(() => pools.close());
  const call = { destination, timeouts: timeoutsOf(undefined), method: "POST", target: "/", headers: [], body: null };
  const faultAt = (deadline) =>
    new Promise((fail) => {
      const observer = { watchdog: new Watchdog(), onSending() {}, onBodySent() {}, fail };
      new Http2Transfer(pools, { ...call, isGrpc: true, deadline, secretHeaders: [] }, observer).start();
    });
  expect(await faultAt(performance.now())).toMatchObject({ code: "cancelled", grpcStatus: "DEADLINE_EXCEEDED" });
  expect(await faultAt(performance.now() + 60_000)).toMatchObject({ code: "upstream_failed", grpcStatus: "CANCELLED" });
});
