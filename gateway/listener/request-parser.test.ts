/** The listener's parser beside node:http's, on generated requests. */
import http from "node:http";
import { Duplex } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { damaged } from "../../testkit/fuzz.ts";
import { rawHead } from "../../testkit/gateway.ts";
import { sendRaw } from "../../testkit/http.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { RequestParser } from "./request-parser.ts";

/** The whole requests that pcx reads in these pieces of one socket's bytes. */
function readByPcx(pieces: string[]) {
  const requests = [];
  let [open, fault, isDone] = [undefined, undefined, false];
  const parser = new RequestParser({
    onHead: (head) => (open = { ...head, body: "" }),
    onBody: (chunk) => (open.body += chunk.toString("latin1")),
    onRequestEnd() {
      const { method, target, headers, body, keepAlive } = open;
      requests.push({ method, target, headers, body });
      isDone = !keepAlive;
      return keepAlive;
    },
    onMalformed: (found) => (fault = found),
  });
  for (const piece of pieces) if (!fault && !isDone) parser.parse(Buffer.from(piece, "latin1"));
  parser.free();
  return { requests, fault };
}

async function readByNode(bytes: string) {
  const server = http.createServer({ maxHeaderSize: 32 * 1024, requireHostHeader: false });
  server.maxHeadersCount = 0;
  const seen = [];
  let isMalformed = false;
  server.on("clientError", () => (isMalformed = true));
  server.on("request", (request) => seen.push({ request, body: buffer(request) }));
  const socket = new Duplex({ read() {}, write: (_, __, done) => done() });
  server.emit("connection", socket);
  socket.push(bytes, "latin1");
  await new Promise(setImmediate);
  const requests = [];
  for (const { request, body } of seen) {
    const { method, url: target, rawHeaders: headers } = request;
    if (request.complete) requests.push({ method, target, headers, body: (await body).toString("latin1") });
    else body.catch(() => {});
  }
  socket.destroy();
  return { requests, isMalformed };
}

const bytes = (from: string, maxLength: number) => fc.string({ unit: fc.constantFrom(...from), maxLength });
const header = fc
  .tuple(fc.constantFrom("X-A", "x-a", "Cookie", "a", "Content-Type"), bytes(" \t", 2), bytes('a b\t:"\xe9\xa0,', 9))
  .map(([name, blanks, value]) => `${name}:${blanks}${value}\r\n`);
const content = fc.oneof(bytes("ab\r\n0\xff", 12), fc.constant("GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"));
const extension = fc.constantFrom("", "", ";a", ";a=b", ';a="b;\\"c"', ";a=1;b=2");
const chunk = fc
  .tuple(content.filter(Boolean), extension, fc.constantFrom("", "00"))
  .map(([data, more, zeros]) => `${zeros}${data.length.toString(16)}${more}\r\n${data}\r\n`);
const framedBody = fc.oneof(
  fc.constant("\r\n"),
  content.map((data) => `Content-Length: ${data.length}\r\n\r\n${data}`),
  fc
    .tuple(
      fc.constantFrom("chunked", "Chunked"),
      fc.array(chunk, { maxLength: 3 }),
      extension,
      fc.array(header, { maxLength: 2 }),
    )
    .map(
      ([coding, chunks, more, trailers]) =>
        `Transfer-Encoding: ${coding}\r\n\r\n${chunks.join("")}0${more}\r\n${trailers.join("")}\r\n`,
    ),
);
const request = fc
  .tuple(
    fc.constantFrom("GET", "POST", "PUT", "DELETE", "PATCH", "M-SEARCH"),
    bytes("a/%2e?&=;", 8),
    fc.array(header, { maxLength: 3 }),
    framedBody,
  )
  .map(
    ([method, path, headers, body]) => `${method} /c/api/${path} HTTP/1.1\r\nHost: pcx\r\n${headers.join("")}${body}`,
  );
const pipelined = fc.array(request, { minLength: 1, maxLength: 3 });

const DAMAGE = [
  ...["\r", "\n", "\r\n", " ", "\t", ":", ";", ",", "0", "1", "-1", "+", "0x", "\0", "\x7f", "\xa0", '"', "HTTP/1.0"],
  ...["Content-Length: 3\r\n", "Transfer-Encoding: chunked\r\n", "Transfer-Encoding: identity\r\n", "chunked, "],
  ...["Connection: close\r\n", "ffffffffffffffff"],
];
const damagedRequests = pipelined.chain((requests) => damaged(requests.join(""), DAMAGE));

test("sound requests are read as Node reads them, wherever their bytes are split", async () => {
  await fc.assert(
    fc.asyncProperty(pipelined, async (requests) => {
      const sent = requests.join("");
      const expected = { requests: (await readByNode(sent)).requests, fault: undefined };
      expect(expected.requests).toHaveLength(requests.length);
      expect(readByPcx([...sent])).toEqual(expected);
      const inTwo = Array.from(sent, (_, at) => JSON.stringify(readByPcx([sent.slice(0, at), sent.slice(at)])));
      expect([...new Set(inTwo)]).toEqual([JSON.stringify(expected)]);
    }),
    { numRuns: 150 },
  );
});

test("of damaged requests, whatever pcx accepts Node reads the same way", async () => {
  const outcomes = { accepted: 0, refused: 0 };
  await fc.assert(
    fc.asyncProperty(damagedRequests, async (sent) => {
      const { requests, fault } = readByPcx([sent]);
      outcomes[fault ? "refused" : "accepted"]++;
      expect((await readByNode(sent)).requests.slice(0, requests.length)).toEqual(requests);
      expect(readByPcx([...sent]).requests).toEqual(requests);
    }),
    { numRuns: 3000 },
  );
  expect(Math.min(outcomes.accepted, outcomes.refused)).toBeGreaterThan(200);
});

test("each request that goes upstream is one that Node reads in the same bytes, with one framing", async () => {
  const arrived = [];
  const upstream = await startUpstream(async (received, response) => {
    const body = await buffer(received).catch(() => undefined);
    const framing = received.rawHeaders.filter((name) => /^(content-length|transfer-encoding)$/i.test(name));
    if (body) arrived.push({ method: received.method, path: received.url, body: body.toString("latin1"), framing });
    response.end();
  });
  const malformedUpstream = [];
  upstream.server.on("clientError", ({ code }, socket) => {
    if (code !== "ECONNRESET" && code !== "HPE_INVALID_EOF_STATE") malformedUpstream.push(code);
    socket.destroy();
  });
  const pcx = await startPcx({ connections: { api: upstream.connection } });
  const token = /Authorization.*\r\n/.exec(rawHead("GET /"))[0];

  const meant = new Set();
  for (const sample of fc.sample(damagedRequests, 300)) {
    const sent = sample.replaceAll("Host: pcx\r\n", `$&${token}`);
    const { requests, isMalformed } = await readByNode(sent);
    for (const { method, target, body } of requests) meant.add(JSON.stringify([method, target.slice(6), body]));
    const client = sendRaw(pcx.gateway, sent);
    const answered = () =>
      client.socket.destroyed || client.received().split("pcx-request-id").length > requests.length;
    await (isMalformed
      ? Promise.race([client.closed, expect.poll(answered).toBe(true)])
      : expect.poll(answered, { interval: 2 }).toBe(true));
    client.socket.destroy();
  }
  expect(arrived.length).toBeGreaterThan(50);
  for (const { method, path, body, framing } of arrived) {
    expect(meant).toContain(JSON.stringify([method, path, body]));
    expect(framing.length).toBeLessThanOrEqual(1);
  }
  expect(malformedUpstream).toEqual([]);
});

test("chunk extensions and trailers may have 16 KB, however they arrive", () => {
  const head = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
  for (const [before, after] of [
    ["1;x=", "\r\nb\r\n0\r\n\r\n"],
    ["0;x=", "\r\n\r\n"],
    ["0\r\nX: ", "\r\n\r\n"],
  ]) {
    const read = (length: number, size: number) =>
      readByPcx(`${head}${before}${"x".repeat(length)}${after}`.match(new RegExp(`.{1,${size}}`, "gs")));
    for (const size of [100, 100_000]) {
      expect(read(16_000, size)).toMatchObject({ requests: [{}], fault: undefined });
      expect(read(16_400, size)).toMatchObject({ requests: [], fault: { code: "too_large" } });
    }
  }
});

test("a piece that is longer than one read from a socket is parsed whole", () => {
  const body = "x".repeat(200_000);
  const sent = `PUT / HTTP/1.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
  expect(readByPcx([sent + sent]).requests.map((each) => each.body === body)).toEqual([true, true]);
});
