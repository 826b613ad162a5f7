import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import tls from "node:tls";
import { describe, expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { KiB, MiB } from "../../proto/units.ts";
import { makeCertificate } from "../../testkit/certificates.ts";
import { AS_CI, BEARER, basic, KEY, openWebSocket, recordOf, until } from "../../testkit/gateway.ts";
import { sendRaw } from "../../testkit/http.ts";
import {
  answerOn,
  askHttp2,
  connectHttp2,
  END_STREAM,
  FRAME,
  frame,
  headersFrame,
  PREFACE,
  sendFrames,
} from "../../testkit/http2.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { answer, startListener } from "../../testkit/listener.ts";
import { needs } from "../../testkit/needs.ts";
import { launch, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startRawUpstream, startUpstream } from "../../testkit/upstream.ts";
import { LINGER_MS, MAX_HEADER_FIELDS, STREAM_WINDOW_BYTES } from "../http/http2-transport.ts";
import { MAX_RESETS, MAX_STREAMS, MAX_VIOLATIONS } from "./http2-connection.ts";

const GET = { ":method": "GET", ":scheme": "http", ":authority": "pcx", ":path": "/" };
const request = (id, fields = {}, flags = END_STREAM) => headersFrame(id, Object.entries({ ...GET, ...fields }), flags);
const reset = (id) => frame(FRAME.reset, 0, id, Buffer.from([0, 0, 0, 8]));
const streamIds = (count) => Array.from({ length: count }, (_, at) => 2 * at + 1);

describe("the listener", () => {
  test("a head that HTTP/1.1 could read otherwise never reaches the pipeline", async () => {
    const served = [];
    const { url } = await startListener((asked, downstream) => {
      served.push([asked.method, asked.target, ...asked.headers]);
      answer(downstream, "ok");
    });
    const isOver = ({ type, id }) => type === FRAME.goAway || (id === 1 && type !== FRAME.settings);
    const send = (bytes) => {
      const { received, socket } = sendFrames(url, [bytes]);
      return until(() => received.some(isOver) || socket.closed);
    };
    const bad = [
      { ":path": "/a HTTP/1.1\r\nHost: other\r\n\r\nGET /b" },
      { ":path": "/a b" },
      { ":path": "/caf\xe9" },
      { ":path": "http://other/", ":scheme": "ftp" },
      { ":path": "*", ":method": "OPTIONS" },
      { ":method": "GET /other" },
      { ":method": "get" },
      { ":authority": "user@pcx" },
      { ":protocol": "websocket", ":method": "CONNECT" },
      { host: "other" },
      { host: "pcx:443" },
      { "transfer-encoding": "chunked" },
      { connection: "authorization" },
      { upgrade: "websocket" },
      { "content-length": "5" },
      { "content-length": "-0" },
      { "X-Upper": "1" },
      { expect: "more" },
    ];
    await Promise.all(bad.map((fields) => send(request(1, fields))));
    expect(served).toEqual([]);

    const fields = [...Object.entries(GET), ["host", "PCX:80"], ["cookie", "a=1"], ["x", "1"], ["cookie", "b=2"]];
    await send(headersFrame(1, [...fields, ["x", "2"], ["split", "1\r\nInjected: 1"]] as never));
    expect(served).toEqual([["GET", "/", "host", "pcx", "x", "1", "x", "2", "cookie", "a=1; b=2"]]);
  });

  test("headers are held to the same size as in HTTP/1.1", async () => {
    const { url } = await startListener((_, downstream) => answer(downstream, "ok"));
    const session = connectHttp2(url);
    expect((await askHttp2(session, { large: "x".repeat(33 * KiB) })).status).toBe(431);
    expect((await askHttp2(session, { large: "x".repeat(31 * KiB) })).status).toBe(200);
  });

  test("a head with too many fields is reset", async () => {
    const session = connectHttp2((await startListener((_, downstream) => answer(downstream, "ok"))).url);
    const withFields = (count) => askHttp2(session, { ...GET, x: Array(count - Object.keys(GET).length).fill("1") });
    expect((await withFields(MAX_HEADER_FIELDS + 1)).resetCode).not.toBe(0);
    expect((await withFields(MAX_HEADER_FIELDS)).text).toBe("ok");
  });

  test("a preface may come in pieces, and a POST that begins like one is HTTP/1.1", async () => {
    const { url } = await startListener((_, downstream) => answer(downstream, "ok"));
    const rests = {
      "HTTP/1.1 200": "OST / HTTP/1.1\r\nHost: pcx\r\n\r\n",
      ok: Buffer.concat([Buffer.from(PREFACE.slice(1)), frame(FRAME.settings, 0, 0), request(1)]),
    };
    for (const [expected, rest] of Object.entries(rests)) {
      const client = sendRaw(url, "P");
      // By the time that a later socket has been answered, this one's byte has been read.
      await askHttp2(connectHttp2(url), {});
      client.socket.write(rest);
      await until(() => client.received().includes(expected));
    }
  });

  test("streams past the limit are refused, and the others are served", async () => {
    const held = [];
    const { url } = await startListener((_, downstream) => held.push(downstream));
    const { received } = sendFrames(
      url,
      streamIds(MAX_STREAMS + 20).map((id) => request(id)),
    );
    await until(() => received.filter(({ type }) => type === FRAME.reset).length === 20 && held.length === MAX_STREAMS);
    for (const downstream of held) answer(downstream, "ok");
    await until(() => received.filter(({ payload }) => String(payload) === "ok").length === MAX_STREAMS);
  });

  test("a flood of streams past the limit, or of malformed ones, loses its socket, and fewer do not", async () => {
    const { url } = await startListener(() => {});
    const flood = (count, fields = {}) =>
      sendFrames(
        url,
        streamIds(count).map((id) => request(id, fields)),
      );
    const modest = flood(MAX_STREAMS + MAX_VIOLATIONS);
    // Node lets one more pass than it is told to. Newer ones close the socket at the first malformed stream.
    const floods = [flood(MAX_STREAMS + MAX_VIOLATIONS + 2), flood(MAX_VIOLATIONS + 2, { connection: "close" })];
    await until(() => floods.every(({ socket }) => socket.closed));
    await until(() => modest.received.filter(({ type }) => type === FRAME.reset).length === MAX_VIOLATIONS);
    expect(modest.socket.closed).toBe(false);
  });

  test("a flood of resets is sent away, and a caller that resets fewer streams is not", async () => {
    let served = 0;
    const { url } = await startListener((_, downstream) => {
      served++;
      if (!downstream.hasLeft) answer(downstream, "ok");
    });
    const flood = (count) => [...streamIds(count).flatMap((id) => [request(id), reset(id)]), request(2 * count + 1)];
    const modest = sendFrames(url, flood(MAX_RESETS - 1));
    await until(() => modest.received.some(({ payload }) => String(payload) === "ok"));
    expect(modest.received.map(({ type }) => type)).not.toContain(FRAME.goAway);
    modest.socket.write(Buffer.concat([request(2 * MAX_RESETS + 1), reset(2 * MAX_RESETS + 1)]));
    const goAway = await until(() => modest.received.find(({ type }) => type === FRAME.goAway));
    expect(goAway.payload.readUInt32BE(4), "its code").toBe(0);

    served = 0;
    const { socket, received } = sendFrames(url, flood(20_000));
    await until(() => socket.closed || received.some(({ type }) => type === FRAME.goAway));
    expect((await askHttp2(connectHttp2(url), {})).text).toBe("ok");
    expect(served).toBeLessThan(1100);
  });

  test("a caller's GOAWAY lets its streams finish, even one that follows it, and then the socket closes", async () => {
    const { url, sockets } = await startListener((_, downstream) => answer(downstream, "ok"));
    const { socket, received } = sendFrames(url, [request(1), frame(FRAME.goAway, 0, 0, Buffer.alloc(8)), request(3)]);
    await until(() => socket.closed && sockets.open === 0);
    expect(received.filter(({ payload }) => String(payload) === "ok").map(({ id }) => id)).toEqual([1, 3]);
  });

  test("after GOAWAY, a slow caller gets the end of its reply, though it sends frames as it reads", async () => {
    const held = [];
    const { url } = await startListener((_, downstream) => held.push(downstream));
    const size = MiB;
    const widen = (id) => frame(FRAME.windowUpdate, 0, id, Buffer.from([0, 0x20, 0, 0]));
    const goAway = frame(FRAME.goAway, 0, 0, Buffer.alloc(8));
    const { socket, received } = sendFrames(url, [request(1), widen(0), widen(1), goAway]);
    socket.pause();
    answer(await until(() => held[0]), "x".repeat(size));
    await sleep(LINGER_MS + 500);
    socket.write(widen(0));
    await until(() => socket.resume().closed);
    const data = received.filter(({ type }) => type === FRAME.data);
    expect(Buffer.concat(data.map(({ payload }) => payload)).length).toBe(size);
  });

  test("a caller that never hangs up after GOAWAY does not hold up a drain", async () => {
    const { url, drain } = await startListener((_, downstream) => answer(downstream, "ok"));
    const { socket } = sendFrames(url, [request(1), frame(FRAME.goAway, 0, 0, Buffer.alloc(8))]);
    socket.allowHalfOpen = true;
    await once(socket, "end");
    await drain();
    expect(socket.writableEnded).toBe(false);
  });

  test("a socket with no stream makes room for a new one, and one with a stream does not", async () => {
    const held = [];
    const { url, sockets } = await startListener((_, downstream) => held.push(downstream), 4);
    const busy = askHttp2(connectHttp2(url), {});
    await until(() => held[0]);
    const idle = connectHttp2(url);
    await once(idle, "remoteSettings");
    const next = connectHttp2(url);
    await until(() => idle.destroyed);
    answer(held[0], "ok");
    expect((await busy).text).toBe("ok");
    next.destroy();
    await until(() => sockets.open === 1);
  });
});

describe("to an HTTP/1.1 upstream", () => {
  const shared = forThisFile(async () => {
    const held = [];
    const upstream = await startUpstream((asked, response) => held.push({ asked, response }));
    const pcx = await startPcx({ connections: { api: { ...upstream.connection, auth: BEARER } } });
    return { pcx, upstream, next: () => until(() => held.shift()) };
  });
  const API = { ":path": "/c/api/x?y=1", ...AS_CI };
  const POST = { ...API, ":method": "POST" };

  test("a request and its reply pass, less what HTTP/2 cannot carry", async () => {
    const { pcx, upstream, next } = shared;
    const session = connectHttp2(pcx.gateway);
    const answered = askHttp2(session, { ...API, cookie: ["a=1", "b=2"] }, "sent");
    const { asked, response } = await next();
    expect([asked.url, String(await buffer(asked))]).toEqual(["/x?y=1", "sent"]);
    expect(asked.headers).toMatchObject({ host: `127.0.0.1:${upstream.port}`, authorization: `Bearer ${KEY}` });
    expect(asked.rawHeaders).toContain("a=1; b=2");
    const repeats = [
      "Set-Cookie",
      "a=1",
      "Set-Cookie",
      "b=2",
      "ETag",
      "1",
      "ETag",
      "2",
      "HTTP2-Settings",
      "x",
      "Pad",
      " 1 ",
    ];
    response.writeHead(201, [...repeats, "Location", `${upstream.url}/new`, "Keep-Alive", "timeout=5"]).write(KEY);
    response.addTrailers({ Checksum: "9" });
    response.end();
    expect(await answered).toMatchObject({
      status: 201,
      headers: { "set-cookie": ["a=1", "b=2"], etag: "1, 2", pad: "1", location: `${pcx.gateway}/c/api/new` },
      text: "*".repeat(KEY.length),
      trailers: { checksum: "9" },
      resetCode: 0,
    });
    expect(await recordOf(pcx, await answered)).toMatchObject({ caller: "ci", status: 201, masked: true });
    expect(JSON.parse((await askHttp2(session, { ":path": "/c/api/x" })).text).code).toBe("unauthenticated");
    expect((await askHttp2(session, { ":path": "/healthz" })).status).toBe(200);
  });

  test("replies with no body, and a status that HTTP/2 lacks", async () => {
    const session = connectHttp2(shared.pcx.gateway);
    const cases = [
      ["HEAD", 200, { status: 200, text: "", headers: { "content-length": "5" } }],
      ["GET", 204, { status: 204, text: "" }],
      ["GET", 205, { status: 205, text: "" }],
      ["GET", 304, { status: 304, text: "" }],
      ["GET", 999, { status: 502, text: expect.stringContaining("its status is 999") }],
    ] as const;
    for (const [method, status, expected] of cases) {
      const answered = askHttp2(session, { ...API, ":method": method });
      (await shared.next()).response.writeHead(status, { "content-length": 5 }).end("hello");
      expect(await answered).toMatchObject({ ...expected, resetCode: 0 });
    }
  });

  test("a reply that is cut does not look whole", async () => {
    const stream = connectHttp2(shared.pcx.gateway).request(API);
    const answered = answerOn(stream);
    const { response } = await shared.next();
    response.write("part");
    await once(stream, "data");
    response.destroy();
    expect(await answered).toMatchObject({ status: 200, text: "part", resetCode: 2 });
  });

  test("nor does a body whose caller resets its stream, or that is shorter than its length", async () => {
    const fields = { ":method": "POST", ...API };
    const endings = [
      [{}, frame(FRAME.reset, 0, 1, Buffer.alloc(4)), false],
      [{}, reset(1), false],
      [{ "content-length": "9" }, frame(FRAME.data, END_STREAM, 1), false],
      [{ "content-length": "5" }, frame(FRAME.data, END_STREAM, 1, Buffer.from("GET /")), false],
      [{}, frame(FRAME.data, END_STREAM, 1), true],
    ] as const;
    for (const [length, ending, isWhole] of endings) {
      const start = [request(1, { ...fields, ...length }, 0), frame(FRAME.data, 0, 1, Buffer.from("part"))];
      const { socket } = sendFrames(shared.pcx.gateway, start);
      const { asked } = await shared.next();
      socket.write(ending);
      expect(await buffer(asked).then(String, () => "cut")).toBe(isWhole ? "part" : "cut");
    }
  });

  test("100 Continue is sent only for a request that is admitted", async () => {
    const session = connectHttp2(shared.pcx.gateway);
    const refused = session.request({ ...POST, ":path": "/c/other/x", expect: "100-continue" });
    refused.on("continue", () => expect.unreachable());
    expect((await once(refused, "response"))[0][":status"]).toBe(403);
    const admitted = session.request({ ...POST, expect: "100-continue" });
    await once(admitted, "continue");
    admitted.end("body");
    expect(String(await buffer((await shared.next()).asked))).toBe("body");
  });

  test("a caller that does not read holds up its own upstream, and no other stream", async () => {
    const session = connectHttp2(shared.pcx.gateway);
    const slow = session.request(API);
    const { response } = await shared.next();
    const total = 256 * STREAM_WINDOW_BYTES;
    response.end(Buffer.alloc(total));
    await once(slow, "response");
    const other = askHttp2(session, API);
    (await shared.next()).response.end(Buffer.alloc(8 * MiB));
    expect((await other).bytes.length).toBe(8 * MiB);
    expect(response.writableFinished).toBe(false);
    expect((await answerOn(slow)).bytes.length).toBe(total);
  });
});

test("the TLS port serves HTTP/2, and proxies and WebSockets work whichever protocol was agreed", async () => {
  needs("curl");
  const certificate = makeCertificate(["127.0.0.1"]);
  const folder = scratchFolder();
  for (const [name, pem] of Object.entries(certificate)) writeFileSync(join(folder, name), pem);
  const upstream = await startUpstream();
  new WebSocketServer({ server: upstream.server }).on("connection", (socket) => socket.send("hello"));
  const echo = await startRawUpstream((socket) => socket.pipe(socket));
  const ci = {
    token: TOKEN,
    connections: ["*"],
    hosts: [`127.0.0.1:${echo.port}`, "localhost:*"],
    private: [...LOOPBACK, "::1/128"],
  };
  const config = { connections: { api: upstream.connection }, callers: { ci } };
  const pcx = await startPcx({ ...config, tls: { gateway: { cert: "cert", key: "key" } } }, { folder });
  const { ca } = certificate;

  for (const version of ["2", "1.1"]) {
    const args = [
      `--http${version}`,
      "--cacert",
      "ca",
      "-H",
      `Authorization: Bearer ${TOKEN}`,
      "-w",
      " %{http_version}",
    ];
    const curl = launch("curl", ["-s", ...args, `${pcx.gateway}/c/api/`], { cwd: folder });
    expect((await curl.exited).stdout).toBe(`ok ${version}`);
  }

  const session = connectHttp2(pcx.gateway, { ca });
  const asProxy = { "proxy-authorization": basic("pcx", TOKEN) };
  const connect = { ":method": "CONNECT", ":authority": `127.0.0.1:${echo.port}` };
  const tunnelled = await answerOn(session.request({ ...connect, ...asProxy }).end("through"));
  expect(tunnelled).toMatchObject({ status: 200, text: "through", resetCode: 0 });
  expect(await recordOf(pcx, tunnelled)).toMatchObject({ method: "CONNECT", requestBytes: 7, replyBytes: 7 });
  const challenge = { status: 407, headers: { "proxy-authenticate": 'Basic realm="pcx"' } };
  expect(await answerOn(session.request(connect).end())).toMatchObject(challenge);
  expect((await answerOn(session.request({ ...connect, ...asProxy, ":authority": "127.0.0.1:1" }).end())).status).toBe(
    403,
  );

  const plain = { ":scheme": "http", ":authority": `localhost:${upstream.port}`, ":path": "/page" };
  expect(await askHttp2(session, plain)).toMatchObject(challenge);
  expect(await askHttp2(session, { ...plain, ...asProxy })).toMatchObject({ status: 200, text: "ok" });

  // As Go does.
  const port = Number(new URL(pcx.gateway).port);
  const socket = tls.connect({ host: "127.0.0.1", port, ca, ALPNProtocols: ["h2", "http/1.1"] });
  socket.write(`CONNECT ${connect[":authority"]} HTTP/1.1\r\nProxy-Authorization: ${basic("pcx", TOKEN)}\r\n\r\n`);
  expect(String((await once(socket, "data"))[0])).toMatch(/^HTTP\/1.1 200/);
  expect(socket.alpnProtocol).toBe("h2");
  socket.destroy();

  expect(session.remoteSettings.enableConnectProtocol).toBe(false);
  expect(String((await once(openWebSocket(pcx, "/c/api/", { ca }), "message"))[0])).toBe("hello");
});

test("a tunnel whose stream is reset is reset upstream too, and one that ends in order is not", async () => {
  const endings = [];
  const upstream = await startRawUpstream((socket) => {
    socket.on("data", () => socket.write("got it"));
    socket.on("end", () => endings.push("end")).on("error", ({ code }) => endings.push(code));
  });
  const ci = { token: TOKEN, hosts: [`127.0.0.1:${upstream.port}`], private: LOOPBACK };
  const { gateway } = await startPcx({ callers: { ci } });
  const connect = [
    [":method", "CONNECT"],
    [":authority", ci.hosts[0]],
    ["proxy-authorization", basic("pcx", TOKEN)],
  ] as const;
  for (const [last, ending] of [
    [reset(1), "ECONNRESET"],
    [frame(FRAME.data, END_STREAM, 1), "end"],
  ] as const) {
    const { socket, received } = sendFrames(gateway, [
      headersFrame(1, connect, 0),
      frame(FRAME.data, 0, 1, Buffer.from("half")),
    ]);
    await until(() => received.some(({ type }) => type === FRAME.data));
    socket.write(last);
    expect(await until(() => endings.shift())).toBe(ending);
  }
});
