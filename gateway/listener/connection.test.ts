import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { expect, test, vi } from "vitest";
import { KiB, MINUTE, MiB, SECOND } from "../../proto/units.ts";
import { rawHead, until } from "../../testkit/gateway.ts";
import { sendRaw } from "../../testkit/http.ts";
import { stopClock } from "../../testkit/limits.ts";
import { answer, startListener } from "../../testkit/listener.ts";

/** Answers with the target, but leaves each request for /hold to the test. */
async function startHolding(descriptors?: number) {
  const held = [];
  const listener = await startListener((request, downstream) => {
    if (request.target.startsWith("/hold") || request.method === "CONNECT") held.push(downstream);
    else answer(downstream, request.target);
  }, descriptors);
  return { ...listener, held, send: (bytes: string) => sendRaw(listener.url, bytes) };
}

/** Lets sockets move, while the clock stands still. */
async function settle(condition: () => unknown): Promise<void> {
  while (!condition()) await new Promise(setImmediate);
}

const bodiesIn = (text: string) => [...text.matchAll(/\r\n\r\n(\/[a-z\d]*)/g)].map(([, body]) => body);

test("pipelined requests run side by side, and are answered in order", async () => {
  const { send, held } = await startHolding();
  const client = send(["/hold", "/b", "/hold"].map((path) => rawHead(`GET ${path}`)).join(""));
  await until(() => held.length === 2);
  answer(held[1], "/c");
  answer(held[0], "/a");
  await expect.poll(() => bodiesIn(client.received())).toEqual(["/a", "/b", "/c"]);
});

test("a socket has 1,024 requests open, and its others are read as those are answered", async () => {
  const { send, held } = await startHolding();
  const client = send(rawHead("GET /hold").repeat(1100));
  await until(() => held.length >= 1024);
  await send(rawHead("GET /other", "Connection: close")).closed;
  expect(held).toHaveLength(1024);
  for (let at = 0; at < 1100; at++) answer(await until(() => held[at]), `/${at}`);
  await expect.poll(() => bodiesIn(client.received()).at(-1)).toBe("/1099");
});

test("a draining socket answers every request that it has begun, and begins none that it will not answer", async () => {
  const { send, held, drain } = await startHolding();
  const [early, late] = [send(rawHead("GET /hold").repeat(3)), send("")];
  await until(() => held.length === 3);
  late.socket.write(rawHead("GET /hold"));
  await until(() => held.length === 4);
  const drained = drain();
  answer(held[0], "/a");
  answer(held[2], "/c");
  early.socket.write(rawHead("GET /hold"));
  late.socket.write(rawHead("GET /hold").repeat(2));
  await until(() => held.length >= 5);
  for (const at of [1, 3, 4]) answer(held[at], `/${at}`);
  expect([bodiesIn(await early.closed), bodiesIn(await late.closed)]).toEqual([
    ["/a", "/1", "/c"],
    ["/3", "/4"],
  ]);
  await drained;
  expect(held).toHaveLength(5);
});

test("a body that nobody takes is skipped, and a reply to HEAD has none", async () => {
  const { send } = await startHolding();
  const upload = rawHead("PUT /a", "Content-Length: 300000") + rawHead("GET /no").padEnd(300_000, "x");
  const replies = await send(upload + rawHead("HEAD /b") + rawHead("GET /c", "Connection: close")).closed;
  expect([bodiesIn(replies), replies.match(/Content-Length: 2\r/g).length]).toEqual([["/a", "/c"], 3]);
});

test("an upload that nobody has taken stays unread when an earlier reply is sent", async () => {
  const requests = [];
  const { url } = await startListener((request) => void requests.push(request));
  const earlier = 200;
  const client = sendRaw(url, rawHead("GET /a").repeat(earlier) + rawHead("PUT /b", `Content-Length: ${4 * MiB}`));
  client.socket.write(Buffer.alloc(4 * MiB));
  const upload = await until(() => requests[earlier]?.body.isFull && requests[earlier]);
  for (const [at, request] of requests.slice(0, earlier).entries()) {
    answer(request, "/a");
    await settle(() => bodiesIn(client.received()).length > at);
  }
  const body = upload.takeBody();
  expect(body.readableLength).toBeLessThanOrEqual(128 * KiB);
  expect(await buffer(body)).toHaveLength(4 * MiB);
});

test("a socket is closed after refusing a caller that waits to send its body, and after HTTP/1.0 unless it asks", async () => {
  const { send } = await startHolding();
  expect(await send(rawHead("PUT /a", "Expect: 100-continue", "Content-Length: 1")).closed).toMatch(
    /^HTTP\/1.1 200.*close/s,
  );
  const old = "GET /a HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET /b HTTP/1.0\r\n\r\nGET /c HTTP/1.0\r\n\r\n";
  expect(bodiesIn(await send(old).closed)).toEqual(["/a", "/b"]);
});

test("a CONNECT waits for the replies before it, and its first bytes are not lost", async () => {
  const { send, held } = await startHolding();
  const client = send(`${rawHead("GET /hold")}${rawHead("CONNECT a.test:443")}early`);
  answer(await until(() => held.shift()), "/a");
  const socket = (await until(() => held.shift())).upgrade(200, "OK", []);
  expect(String((await once(socket.resume(), "data"))[0])).toBe("early");
  socket.end("/b");
  expect(bodiesIn(await client.closed)).toEqual(["/a", "/b"]);
});

test("a caller that leaves in the middle of an upload is not counted as invalid, as one that breaks it is", async () => {
  const { send, held, turnedAway } = await startHolding();
  const upload = `${rawHead("PUT /hold", "Transfer-Encoding: chunked")}1\r\na\r\n`;
  const [leaver, breaker] = [send(upload), send(upload)];
  await until(() => held.length === 2);
  leaver.socket.end();
  await until(() => held.some(({ hasLeft }) => hasLeft));
  expect(turnedAway).toEqual([]);
  breaker.socket.write("zz\r\n");
  expect(await breaker.closed).toMatch(/^HTTP\/1.1 400/);
  expect(turnedAway).toEqual(["invalid"]);
});

test("headers have 30 s to arrive, and a request whose headers came may take longer", async () => {
  stopClock();
  const { send, held, sockets, turnedAway } = await startHolding();
  const [slow, whole] = [send("GET /a HTTP/1.1\r\n"), send(rawHead("GET /hold"))];
  await settle(() => held.length === 1 && sockets.open === 2);
  vi.advanceTimersByTime(30 * SECOND);
  expect(turnedAway).toEqual([]);
  vi.advanceTimersByTime(5 * SECOND);
  expect(await slow.closed).toMatch(/^HTTP\/1.1 400 .*within 30 s/s);
  expect([held[0].hasLeft, whole.received()]).toEqual([false, ""]);
});

test("the 30 s also run for a later request, but not for a stray line end after a body", async () => {
  stopClock();
  const { send } = await startHolding();
  const upload = `${rawHead("PUT /a", "Content-Length: 1")}x`;
  const [stray, slow, pipelined] = [send(upload), send(upload), send(`${upload}GET /b`)];
  await settle(() => stray.received() && slow.received() && pipelined.received());
  stray.socket.write("\r\n\r\n");
  slow.socket.write("\r\nG");
  // The listener reads those bytes before it accepts this socket.
  await send(rawHead("GET /other", "Connection: close")).closed;
  vi.advanceTimersByTime(35 * SECOND);
  for (const { closed } of [slow, pipelined]) expect(await closed).toMatch(/HTTP\/1.1 400 .*within 30 s/s);
  stray.socket.write(rawHead("GET /b", "Connection: close"));
  expect(bodiesIn(await stray.closed)).toEqual(["/a", "/b"]);
});

test("a caller's socket is closed after 620 s of idleness, but not while it waits for a reply", async () => {
  stopClock();
  const { send, held } = await startHolding();
  const [early, late, waiting] = ["/a", "/a", "/hold"].map((path) => send(rawHead(`GET ${path}`)));
  await settle(() => early.received() && late.received() && held.length === 1);
  vi.advanceTimersByTime(10 * MINUTE + 20 * SECOND);
  late.socket.write(rawHead("GET /b"));
  await settle(() => late.received().endsWith("/b"));
  expect(early.socket.destroyed).toBe(false);
  vi.advanceTimersByTime(5 * SECOND);
  await early.closed;
  expect([late, waiting].map(({ socket }) => socket.destroyed)).toEqual([false, false]);
});

test("a new socket takes the place of the one that has been idle longest, and never of a busy one", async () => {
  const { send, held, sockets, turnedAway } = await startHolding(6);
  expect(sockets.maxSockets).toBe(3);
  const open = async (path: string) => {
    const [before, client] = [held.length, send(rawHead(`GET ${path}`))];
    await until(() => client.received() || held.length > before);
    return client;
  };
  const [busy, older, newer] = [await open("/hold"), await open("/a"), await open("/a")];
  await open("/hold");
  await older.closed;
  expect([busy, newer].map(({ socket }) => socket.destroyed)).toEqual([false, false]);
  await open("/hold");
  await newer.closed;
  expect(await send(rawHead("GET /a")).closed).toBe("");
  expect([turnedAway, busy.socket.destroyed]).toEqual([["overloaded"], false]);
});

test("a socket whose caller is still taking a reply is not closed to make room", async () => {
  const { send, held } = await startHolding(4);
  const slow = send(rawHead("GET /hold", "Connection: close"));
  slow.socket.pause();
  const body = "x".repeat(32 * 1024 * 1024);
  answer(await until(() => held[0]), body);
  for (const path of ["/a", "/b", "/c"]) {
    const other = send(rawHead(`GET ${path}`));
    await expect.poll(() => bodiesIn(other.received())).toEqual([path]);
  }
  slow.socket.resume();
  expect((await slow.closed).length).toBeGreaterThan(body.length);
});
