import { once } from "node:events";
import { expect, test } from "vitest";
import { until } from "../../testkit/gateway.ts";
import { answerOn, connectHttp2 } from "../../testkit/http2.ts";
import { answer } from "../../testkit/listener.ts";
import { startRawUpstream } from "../../testkit/upstream.ts";
import { denied } from "../http/fault.ts";
import { SocketBudget } from "../limits/socket-budget.ts";
import { type ConnectionOwner, IDLE_TIMEOUT_MS } from "./connection.ts";
import { Http2Connection, UNTAKEN_REFUSAL_MS } from "./http2-connection.ts";
import { Peer } from "./peer.ts";

/** The test stands in for the listener, and says how much time has passed. */
async function setUp(settings = {}) {
  const [connections, requests] = [[], []];
  const owner = { onRequest: (request) => requests.push(request), forget() {} } as unknown as ConnectionOwner;
  const budget = new SocketBudget(100);
  const { url } = await startRawUpstream((socket) =>
    connections.push(
      new Http2Connection(socket, budget.lease(socket), owner, new Peer({ address: "127.0.0.1", scheme: "http" })),
    ),
  );
  const session = connectHttp2(url, { settings });
  await once(session, "localSettings");
  return { session, budget, next: () => until(() => requests.shift()), pass: (ms) => connections[0].checkTimeouts(ms) };
}

test("a socket with an open stream is never idle, and one with none is sent GOAWAY in the end", async () => {
  const { session, budget, next, pass } = await setUp();
  const answered = answerOn(session.request());
  const request = await next();
  pass(10 * IDLE_TIMEOUT_MS);
  answer(request, "late");
  expect((await answered).text).toBe("late");
  expect(session.closed).toBe(false);
  const goAway = once(session, "goaway");
  pass(IDLE_TIMEOUT_MS + 1);
  expect((await goAway)[0]).toBe(0);
  await until(() => budget.open === 0);
});

test("a stream whose caller goes on sending after the reply is closed with no error", async () => {
  const { session, next, pass } = await setUp();
  const stream = session.request({ ":method": "POST" });
  const answered = answerOn(stream);
  answer(await next(), "early");
  await once(stream, "end");
  pass(1);
  expect(await answered).toMatchObject({ text: "early", resetCode: 0 });
});

test("a refusal that its caller does not take is dropped soon, and a reply only much later", async () => {
  const { session, next, pass } = await setUp({ initialWindowSize: 0 });
  const [refused, served] = [session.request(), session.request()];
  const [refusal, reply] = [answerOn(refused), answerOn(served)];
  (await next()).refuse(denied("test", "no"));
  answer(await next(), "ok");
  await once(served, "response");
  pass(UNTAKEN_REFUSAL_MS + 1);
  expect([(await refusal).resetCode, served.closed]).toEqual([2, false]);
  pass(IDLE_TIMEOUT_MS);
  expect((await reply).resetCode).toBe(2);
});
