import { once } from "node:events";
import { constants, sensitiveHeaders } from "node:http2";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { MiB } from "../../proto/units.ts";
import { makeCertificate } from "../../testkit/certificates.ts";
import { AS_CI, KEY, openWebSocket, rawHead, recordOf, until } from "../../testkit/gateway.ts";
import { sendRaw } from "../../testkit/http.ts";
import {
  answerOn,
  askHttp2,
  connectHttp2,
  FRAME,
  frame,
  onFrames,
  PREFACE,
  startHttp2Upstream,
} from "../../testkit/http2.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startRawUpstream, startUpstream } from "../../testkit/upstream.ts";
import { MAX_RESETS_PER_SESSION, MAX_STREAMS_PER_SESSION } from "./http2-session.ts";
import { MAX_REFUSALS } from "./http2-transfer.ts";
import { MAX_KEPT_BYTES } from "./http2-upload.ts";

const shared = forThisFile(async () => ({ pcx: await startPcx({}), made: 0 }));

/** Gives the path of a new connection with `http2: true`. */
async function connectTo({ connection }, more = {}) {
  const name = `api-${shared.made++}`;
  await shared.pcx.owner.connections.create({ name, ...connection, http2: true, ...more });
  return `/c/${name}`;
}

/** An upstream that leaves each stream to the test. */
async function startHolding(options?, more?) {
  const held = [];
  const upstream = await startHttp2Upstream((stream) => held.push(stream), options);
  return { ...upstream, held, path: await connectTo(upstream, more), next: () => until(() => held.shift()) };
}

const upload = (path) =>
  connectHttp2(shared.pcx.gateway)
    .request({ ":method": "POST", ":path": path, ...AS_CI })
    .on("error", () => {});

test("an HTTP/1.1 caller's requests share one socket, with the key kept out of its table of headers", async () => {
  const { pcx } = shared;
  const tls = makeCertificate(["127.0.0.1"]);
  const upstream = await startHttp2Upstream(
    async (stream, headers) => {
      const body = await buffer(stream);
      stream.respond({ ":status": 201, "set-cookie": ["a=1", "b=2"] }, { waitForTrailers: true });
      stream.on("wantTrailers", () => stream.sendTrailers({ echo: headers["x-key"] })).end(body);
    },
    { tls },
  );
  const path = await connectTo(upstream, { tls: { ca: tls.ca }, auth: { type: "header", name: "X-Key", token: KEY } });
  const bodies = Array.from({ length: 20 }, (_, at) => String(at).repeat(at * 10_000));
  const answers = await Promise.all(bodies.map((body) => pcx.ask(`${path}/x?y=1`, { method: "POST", body })));
  expect(answers.map(({ text }) => text)).toEqual(bodies);
  expect(answers[1]).toMatchObject({ status: 201, headers: { "set-cookie": ["a=1", "b=2"] } });
  expect(upstream.sockets).toHaveLength(1);
  expect(upstream.seen[0]).toMatchObject({
    ":path": "/x?y=1",
    ":authority": `127.0.0.1:${upstream.port}`,
    "x-key": KEY,
  });
  expect(upstream.seen[0][sensitiveHeaders]).toContain("x-key");

  const raw = sendRaw(pcx.gateway, rawHead(`GET ${path}`, "User-Agent: a", "User-Agent: b", "HTTP2-Settings: x"));
  await until(() => raw.received().endsWith(`0\r\necho: ${"*".repeat(KEY.length)}\r\n\r\n`));
  expect(upstream.seen.at(-1)["user-agent"]).toBe("a, b");
});

test("a header that either end keeps out of its table stays out of the next one", async () => {
  const fields = { pin: "1234", plain: "1", [sensitiveHeaders]: ["pin"] };
  const upstream = await startHttp2Upstream((stream) => stream.respond(fields, { endStream: true }));
  const path = await connectTo(upstream, { auth: { type: "header", name: "X-Key", token: KEY } });
  const { headers } = await askHttp2(connectHttp2(shared.pcx.gateway), { ":path": path, ...AS_CI, ...fields });
  expect(upstream.seen[0][sensitiveHeaders].toSorted()).toEqual(["pin", "x-key"]);
  expect(headers[sensitiveHeaders]).toEqual(["pin"]);
});

test("the flag is set and unset from the command line, and a WebSocket stays on HTTP/1.1", async () => {
  const { pcx } = shared;
  const upstream = await startUpstream();
  new WebSocketServer({ server: upstream.server }).on("connection", (socket) => socket.send("hello"));
  await pcx.cli(["connection", "create", "old", "--url", upstream.url, "--private", "127.0.0.1/32", "--http2"]);
  const refused = await pcx.ask("/c/old/");
  expect([refused.status, refused.text]).toEqual([502, expect.stringContaining("did not answer in HTTP/2")]);
  expect(String((await once(openWebSocket(pcx, "/c/old/"), "message"))[0])).toBe("hello");
  await pcx.cli(["connection", "update", "old", "--no-http2"]);
  expect((await pcx.ask("/c/old/")).text).toBe("ok");
  await expect(connectTo({ connection: { url: "smtp://mail.test" } })).rejects.toThrow(/http2.*only with an http/);
});

test("an upstream that declines HTTP/2, stays silent or takes no streams is sent nothing", async () => {
  const tls = makeCertificate(["127.0.0.1"]);
  const declining = await startUpstream(undefined, { tls });
  const full = await startHttp2Upstream(() => {}, { settings: { maxConcurrentStreams: 0 } });
  const cases = [
    [await connectTo(declining, { tls: { ca: tls.ca } }), 502, "did not answer in HTTP/2"],
    [await connectTo(await startRawUpstream(() => {}), { limits: { connect: "200ms" } }), 504, "did not begin HTTP/2"],
    [await connectTo(full), 502, "takes no requests"],
  ] as const;
  for (const [path, status, words] of cases)
    expect(await shared.pcx.ask(path)).toMatchObject({ status, text: expect.stringContaining(words) });
  expect([declining.seen, full.seen, full.sockets.length]).toEqual([[], [], 1]);
});

test("at the upstream's limit of streams another socket is opened", async () => {
  const { path, held, sockets } = await startHolding({ settings: { maxConcurrentStreams: 2 } });
  const answers = Array.from({ length: 5 }, () => shared.pcx.ask(path));
  await until(() => held.length === 5);
  for (const stream of held) stream.respond({ ":status": 200 }, { endStream: true });
  expect((await Promise.all(answers)).map(({ status }) => status)).toEqual([200, 200, 200, 200, 200]);
  expect(sockets).toHaveLength(3);
});

test("and so is one at pcx's own limit", async () => {
  const { path, held, sockets } = await startHolding();
  const session = connectHttp2(shared.pcx.gateway);
  for (const count of [MAX_STREAMS_PER_SESSION, MAX_STREAMS_PER_SESSION + 1]) {
    for (let at = held.length; at < count; at++) void askHttp2(session, { ":path": path, ...AS_CI });
    await until(() => held.length === count);
    expect(sockets).toHaveLength(count > MAX_STREAMS_PER_SESSION ? 2 : 1);
  }
});

test("a streamed body is sent again only while all of it is kept", async () => {
  const { path, next } = await startHolding();
  async function refuseAfter(bytes) {
    const stream = upload(path);
    stream.write(Buffer.alloc(bytes));
    const refused = await next();
    let seen = 0;
    refused.on("data", ({ length }) => (seen += length));
    await until(() => seen === bytes);
    refused.close(constants.NGHTTP2_REFUSED_STREAM);
    return stream.end();
  }
  const kept = answerOn(await refuseAfter(MAX_KEPT_BYTES));
  const again = await next();
  again.end(await buffer(again));
  expect((await kept).bytes).toHaveLength(MAX_KEPT_BYTES);
  expect((await answerOn(await refuseAfter(MAX_KEPT_BYTES + 1))).status).toBe(502);
});

test("a stream that is refused is sent again, body and all, but not for ever", async () => {
  const { path, next, seen } = await startHolding();
  const stream = upload(path);
  stream.write("first ");
  const refused = await next();
  await once(refused, "data");
  refused.close(constants.NGHTTP2_REFUSED_STREAM);
  const again = await next();
  const answered = answerOn(stream.end("second"));
  again.end(await buffer(again));
  expect((await answered).text).toBe("first second");
  expect(await recordOf(shared.pcx, await answered)).toMatchObject({ requestBytes: 12 });

  const hopeless = shared.pcx.ask(path, { method: "POST", body: "x" });
  for (let tries = 0; tries < MAX_REFUSALS; tries++) (await next()).close(constants.NGHTTP2_REFUSED_STREAM);
  expect(await hopeless).toMatchObject({ status: 502, text: expect.stringContaining("did not act on it") });
  expect(seen).toHaveLength(2 + MAX_REFUSALS);
});

test("after GOAWAY the accepted streams finish, and the others go to a new socket", async () => {
  const { path, next, sockets } = await startHolding();
  const first = shared.pcx.ask(path, { method: "POST", body: "1" });
  const accepted = await next();
  const second = shared.pcx.ask(path, { method: "POST", body: "2" });
  await next();
  accepted.session.goaway(0, accepted.id);
  const moved = await next();
  moved.end(await buffer(moved));
  accepted.end(await buffer(accepted));
  expect([(await first).text, (await second).text, sockets.length]).toEqual(["1", "2", 2]);
  await until(() => sockets[0].destroyed);
});

test("a stream that GOAWAY counts as begun is not sent again, though the code is REFUSED_STREAM", async () => {
  const upstream = await startHttp2Upstream((stream) =>
    stream.session.goaway(constants.NGHTTP2_REFUSED_STREAM, stream.id),
  );
  const answer = await shared.pcx.ask(await connectTo(upstream), { method: "POST", body: "pay" });
  expect(upstream.seen).toHaveLength(1);
  expect(answer).toMatchObject({ status: 502, text: expect.stringContaining("may have acted") });
});

test("an upstream that breaks the protocol fails its requests at once, though it keeps its socket open", async () => {
  const upstream = await startRawUpstream((socket) => {
    socket.write(frame(FRAME.settings, 0, 0));
    const answer = ({ type, id }) =>
      type === FRAME.headers && socket.write(frame(FRAME.data, 0, id, Buffer.from("no head")));
    onFrames(socket, answer, PREFACE.length);
  });
  expect((await shared.pcx.ask(await connectTo(upstream))).status).toBe(502);
});

test("when a used socket is lost, a GET is sent again and a POST is not", async () => {
  const { path, next, sockets } = await startHolding();
  const warm = shared.pcx.ask(path);
  (await next()).end("ok");
  await warm;
  const [get, post] = [shared.pcx.ask(path), shared.pcx.ask(path, { method: "POST", body: "x" })];
  await Promise.all([next(), next()]);
  sockets[0].destroy();
  (await next()).end("again");
  expect((await get).text).toBe("again");
  expect(await post).toMatchObject({ status: 502, text: expect.stringContaining("may have acted") });
});

test("a reply that is cut in any way does not look whole", async () => {
  const { path, next, sockets } = await startHolding();
  const cuts = [(stream) => stream.destroy(), (stream) => stream.destroy(new Error()), () => sockets.at(-1).destroy()];
  for (const cut of cuts) {
    const client = sendRaw(shared.pcx.gateway, rawHead(`GET ${path}`));
    const stream = await next();
    stream.write("part");
    await until(() => client.received().includes("part"));
    cut(stream);
    await until(() => client.socket.destroyed || client.socket.readableEnded);
    expect(client.received()).toMatch(/part\r\n$/);
    expect(await recordOf(shared.pcx, client)).toMatchObject({ status: 200, code: "upstream_failed" });
  }
});

test("nor does a body whose caller leaves", async () => {
  const { path, next } = await startHolding();
  const client = sendRaw(shared.pcx.gateway, `${rawHead(`POST ${path}`, "Transfer-Encoding: chunked")}4\r\npart\r\n`);
  const stream = await next();
  await once(stream, "data");
  let endedInOrder = false;
  stream.on("end", () => (endedInOrder = !stream.closed));
  client.socket.destroy();
  await until(() => stream.destroyed);
  expect([endedInOrder, stream.rstCode]).toEqual([false, constants.NGHTTP2_CANCEL]);
});

test("a whole reply reaches a slow caller though the upstream has closed, or never took the whole request", async () => {
  const { path, next, sockets } = await startHolding();
  const stream = upload(path);
  stream.write("unfinished");
  const held = await next();
  held.end(Buffer.alloc(200_000));
  held.session.close();
  await until(() => sockets[0].destroyed);
  expect(await answerOn(stream.end())).toMatchObject({ bytes: { length: 200_000 }, resetCode: 0 });
});

test("each direction goes at its reader's pace", async () => {
  const { path, next } = await startHolding();
  const total = 8 * MiB;
  const stream = upload(path).end(Buffer.alloc(total));
  const held = await next();
  held.end(Buffer.alloc(total));
  const other = askHttp2(stream.session, { ":path": path, ...AS_CI });
  (await next()).end(Buffer.alloc(total));
  expect((await other).bytes.length).toBe(total);
  expect([stream.writableFinished, held.writableFinished]).toEqual([false, false]);
  let taken = 0;
  await once(
    held.on("data", ({ length }) => (taken += length)),
    "end",
  );
  expect([taken, (await answerOn(stream)).bytes.length]).toEqual([total, total]);
});

test("one caller's cancelling does not spend the upstream's patience with a socket that others use", async () => {
  const { path, next, sockets } = await startHolding();
  const patient = shared.pcx.ask(path);
  const kept = await next();
  const session = connectHttp2(shared.pcx.gateway);
  for (let count = 0; count < MAX_RESETS_PER_SESSION + 1; count++) {
    expect(sockets).toHaveLength(1);
    const stream = session.request({ ":path": path, ...AS_CI });
    const held = await next();
    stream.close(constants.NGHTTP2_CANCEL);
    await once(held, "close");
  }
  expect(sockets).toHaveLength(2);
  kept.end("ok");
  expect((await patient).text).toBe("ok");
});

test("every request hears of it when a TLS upstream resets its socket under their uploads", async () => {
  const tls = makeCertificate(["127.0.0.1"]);
  const roomy = { initialWindowSize: 8 * MiB };
  const upstream = await startHttp2Upstream(
    (stream) => {
      stream.session?.setLocalWindowSize(8 * MiB);
      let taken = 0;
      stream.on("data", ({ length }) => {
        taken += length;
        if (taken > 200_000) upstream.sockets.at(-1).destroy();
      });
    },
    { tls, settings: roomy },
  );
  const path = await connectTo(upstream, { tls: { ca: tls.ca } });
  const body = Buffer.alloc(MiB);
  for (let round = 0; round < 10; round++) {
    const heads = Array.from({ length: 4 }, () => once(upload(path).end(body), "response"));
    for (const [head] of await Promise.all(heads)) expect(head[":status"]).toBe(502);
  }
});
