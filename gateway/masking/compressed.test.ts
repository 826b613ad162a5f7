import { createCipheriv, hash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import zlib from "node:zlib";
import { GetObjectCommand, S3Client } from "@aws-sdk/client-s3";
import fc from "fast-check";
import { expect, test } from "vitest";
import { AS_CI, BEARER, KEY, recordOf, until } from "../../testkit/gateway.ts";
import { open } from "../../testkit/http.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { usageOf } from "../../testkit/providers.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const MASKED = "*".repeat(KEY.length);
const { BROTLI_OPERATION_FLUSH, BROTLI_PARAM_QUALITY, Z_SYNC_FLUSH } = zlib.constants;
const QUICKLY = { params: { [BROTLI_PARAM_QUALITY]: 1 } };
const SO_FAR = { finishFlush: Z_SYNC_FLUSH };

/** `read` gives all that can be decoded from bytes that stop short. */
const FORMATS = {
  gzip: { label: "gzip", write: zlib.gzipSync, read: (bytes) => zlib.gunzipSync(bytes, SO_FAR) },
  zlib: { label: "deflate", write: zlib.deflateSync, read: (bytes) => zlib.inflateSync(bytes, SO_FAR) },
  raw: { label: "deflate", write: zlib.deflateRawSync, read: (bytes) => zlib.inflateRawSync(bytes, SO_FAR) },
  br: {
    label: "br",
    write: (bytes) => zlib.brotliCompressSync(bytes, QUICKLY),
    read: (bytes) => zlib.brotliDecompressSync(bytes, { finishFlush: BROTLI_OPERATION_FLUSH }),
  },
};

/** Text that hardly compresses, and is the same on every run. */
function noise(length: number, seed = 0): string {
  const stream = createCipheriv("aes-128-ctr", Buffer.alloc(16, seed), Buffer.alloc(16));
  return stream.update(Buffer.alloc(length)).toString("base64").slice(0, length);
}

function joined(...parts: (Buffer | string | number[])[]): Buffer {
  return Buffer.concat(parts.map((part) => Buffer.from(part)));
}

/** A gzip member with every optional field. */
function gzipNamed(name: string, content: string): Buffer {
  const header = [0x1f, 0x8b, 8, 2 | 4 | 8 | 16, 0, 0, 0, 0, 0, 3, 2, 0, 7, 7];
  return joined(header, `${name}\0comment\0`, [0, 0], zlib.gzipSync(content).subarray(10));
}

let respond: (response: ServerResponse) => unknown;

const shared = forThisFile(async () => {
  const upstream = await startUpstream((request, response) =>
    request.url === "/ping" ? response.end("ok") : respond(response),
  );
  const { connection } = upstream;
  const aws = { type: "aws", region: "eu-west-1", service: "s3", accessKeyId: "AKID", secretAccessKey: KEY };
  const pcx = await startPcx({
    connections: {
      api: { ...connection, auth: BEARER },
      model: { ...connection, auth: BEARER, provider: "openai" },
      keyless: connection,
      aws: { ...connection, auth: aws },
      session: { ...connection, auth: { ...aws, sessionToken: "session-0123456789" } },
    },
  });
  return { pcx, upstream };
});

/** Gives what arrived, even of a reply that was cut. */
async function collect(reply: IncomingMessage) {
  const chunks: Buffer[] = [];
  await new Promise((resolve) =>
    reply
      .on("data", (chunk) => chunks.push(chunk))
      .on("error", () => {})
      .on("close", resolve),
  );
  return { status: reply.statusCode, headers: reply.headers, bytes: Buffer.concat(chunks), isWhole: reply.complete };
}

async function send(label: string, bytes: Buffer, status = 200) {
  const headers = { "content-encoding": label, "content-length": bytes.length, "x-amz-checksum-crc32": "AAAAAA==" };
  respond = (response) => response.writeHead(status, headers).end(bytes);
  return collect(await open(shared.pcx.gateway, "/c/api/", { headers: AS_CI }));
}

/** Resolves when the reply has begun, with no more of its body than `start`. */
async function begin(headers: OutgoingHttpHeaders, start: Buffer | string = "") {
  let source: ServerResponse;
  respond = (response) => {
    source = response.writeHead(200, headers);
    source.write(start);
  };
  const reply = await open(shared.pcx.gateway, "/c/api/", { headers: AS_CI });
  return { source, reply };
}

/** One block of raw deflate that can be decoded as soon as it arrives. */
function flushed(content: string): Buffer {
  return zlib.deflateRawSync(content, SO_FAR);
}

test("a compressed body with no secret passes as it is, however it is made", async () => {
  const large = noise(900_000);
  const gzipped = zlib.gzipSync(large);
  const bodies: [name: string, label: string, bytes: Buffer][] = [
    ...Object.entries(FORMATS).flatMap(([name, { label, write }]) => [
      [`small ${name}`, label, write("nothing to hide")],
      [`large ${name}`, label, write(large)],
      [`${name} that grows`, label, write("0".repeat(5_000_000))],
      [`${name} that stops short`, label, write(large).subarray(0, -20)],
      [`${name} with trailing bytes`, label, joined(write(large), "trailing")],
      [`${name} that ends as the secret begins`, label, write(KEY.slice(0, -1))],
      [`empty ${name}`, label, Buffer.alloc(0)],
      [`JSON labelled ${name}`, label, Buffer.from(JSON.stringify({ large }))],
      [`HTML labelled ${name}`, label, Buffer.from(`<!doctype html><p>${large}`)],
    ]),
    ["a wrong checksum", "gzip", joined(gzipped.subarray(0, -8), Buffer.alloc(8, 1))],
    ["members and padding", "gzip", joined(gzipNamed("a.txt", "one"), [0, 0], gzipped, [0])],
    ["much padding after a secret's first letter", "gzip", joined(zlib.gzipSync("s"), Buffer.alloc(3_000_000))],
    ["two codings", "gzip, BR", FORMATS.br.write(gzipped)],
    ["zstd", "zstd", joined([0x28, 0xb5, 0x2f, 0xfd], large)],
    ["aws-chunked", "aws-chunked", Buffer.from(large)],
    ["gzip beside aws-chunked", "gzip,aws-chunked", gzipped],
  ];
  for (const [name, label, bytes] of bodies) {
    const got = await send(label, bytes);
    const headers = { "content-encoding": label, "content-length": `${bytes.length}` };
    expect({ ...got, bytes: got.bytes.equals(bytes) }, name).toMatchObject({ isWhole: true, headers, bytes: true });
  }
  const range = await send("gzip", gzipped.subarray(100, 200), 206);
  expect(range).toMatchObject({ status: 206, bytes: gzipped.subarray(100, 200) });
  expect(await recordOf(shared.pcx, range)).not.toHaveProperty("masked");
});

test("a secret that is found before the reply begins is masked in the decoded body", async () => {
  const echo = `was ${KEY}!`;
  const large = noise(900_000);
  const bodies: [name: string, label: string, bytes: Buffer, decoded: string][] = [
    ...Object.entries(FORMATS).flatMap(([name, { label, write }]) =>
      [echo, echo + large, "0".repeat(5_000_000) + echo].map((content) => [name, label, write(content), content]),
    ),
    ["across members", "gzip", joined(zlib.gzipSync(echo.slice(0, 9)), zlib.gzipSync(echo.slice(9))), echo],
    ["after padding", "gzip", joined(zlib.gzipSync("it "), [0, 0], zlib.gzipSync(echo)), `it ${echo}`],
    ["before trailing bytes", "gzip", joined(zlib.gzipSync(echo), "trailing"), echo],
    ["in trailing bytes", "gzip", joined(zlib.gzipSync("clean"), KEY), "clean"],
    ["in the file's name", "gzip", gzipNamed(KEY, "clean"), "clean"],
    ["in an inner file's name", "gzip, br", FORMATS.br.write(gzipNamed(KEY, "clean")), "clean"],
    ["before a wrong checksum", "deflate", joined(zlib.deflateSync(echo).subarray(0, -4), [1, 1, 1, 1]), echo],
    ["under two codings", "deflate, gzip", zlib.gzipSync(zlib.deflateSync(echo)), echo],
    ["in zlib labelled gzip", "gzip", zlib.deflateSync(echo), echo],
    ["in text labelled gzip", "gzip", Buffer.from(echo), echo],
  ];
  for (const [name, label, bytes, decoded] of bodies) {
    const got = await send(label, bytes);
    expect([got.isWhole, got.bytes.toString() === decoded.replace(KEY, MASKED)], name).toEqual([true, true]);
    expect(Object.keys(got.headers).join()).not.toMatch(/content-(encoding|length)|checksum/);
  }
  const record = await recordOf(shared.pcx, await send("gzip", gzipNamed(KEY, "clean")));
  expect([record.masked, record.code]).toEqual([true, undefined]);

  const { source, reply } = await begin(
    { "content-type": "text/event-stream", "content-encoding": "deflate" },
    flushed(`data: ${KEY}\n\n`),
  );
  expect(await once(reply.setEncoding("utf8"), "data")).toEqual([`data: ${MASKED}\n\n`]);
  source.end(zlib.deflateRawSync("last"));
  expect(await text(reply)).toBe("last");
});

test("the S3 SDK's check of a stored gzip object's checksum passes", async () => {
  const stored = zlib.gzipSync(noise(900_000));
  const credentials = { accessKeyId: TOKEN, secretAccessKey: "unused" };
  const endpoint = `${shared.pcx.gateway}/c/session`;
  const s3 = new S3Client({
    endpoint,
    region: "eu-west-1",
    credentials,
    forcePathStyle: true,
    defaultsMode: "standard",
  });
  const get = async (checksum: string) => {
    const headers = { "content-encoding": "gzip", "x-amz-checksum-sha256": checksum };
    respond = (response) => response.writeHead(200, headers).end(stored);
    const { Body } = await s3.send(new GetObjectCommand({ Bucket: "docs", Key: "a", ChecksumMode: "ENABLED" }));
    return stored.equals(await Body.transformToByteArray());
  };
  expect(await get(hash("sha256", stored, "base64"))).toBe(true);
  await expect(get(hash("sha256", "other", "base64"))).rejects.toThrow("Checksum mismatch");
});

test("a range, or a coding that pcx never offers, is masked as it is", async () => {
  for (const got of [await send("zstd", joined("<", KEY, ">")), await send("gzip", joined("<", KEY, ">"), 206)]) {
    expect(got.bytes.toString()).toBe(`<${MASKED}>`);
    expect(got.headers).toHaveProperty("content-encoding");
  }
});

test("damage hides no secret, and a damaged reply that pcx decoded does not look whole", async () => {
  const invalidBlock = [0b111];
  const clean = joined(flushed("clean"), invalidBlock);
  expect(await send("deflate", clean)).toMatchObject({ status: 200, bytes: clean });

  const echo = `${KEY} `.repeat(5);
  expect(flushed(echo).includes(KEY)).toBe(false);
  for (const bytes of [joined(flushed(echo), invalidBlock), flushed(echo)]) {
    const got = await send("deflate", bytes);
    expect([got.isWhole, got.headers["content-encoding"], got.bytes.includes(KEY)]).toEqual([false, undefined, false]);
  }
  const late = await send("deflate", joined(flushed(noise(5000) + echo), invalidBlock));
  expect([late.status, late.bytes.toString()]).toEqual([502, expect.stringContaining("does not decode")]);

  const wrapped = (times: number) => Array.from({ length: times }).reduce((bytes) => zlib.gzipSync(bytes), "clean");
  expect(await send(Array(5).fill("gzip").join(), wrapped(5))).toMatchObject({ status: 200, bytes: wrapped(5) });
  expect(await send(Array(6).fill("gzip").join(), wrapped(6))).toMatchObject({ status: 502 });
});

test("a live stream passes as it arrives, and is cut before a later secret", async () => {
  for (const type of ["text/event-stream", "application/x-ndjson"]) {
    const { source, reply } = await begin({ "content-type": type, "content-encoding": "deflate" }, flushed("one\n\n"));
    expect(await once(reply, "data")).toEqual([flushed("one\n\n")]);
    for (const content of ["two\n\n", `ends in ${KEY[0]}`, "\n\n"]) {
      source.write(flushed(content));
      expect(await once(reply, "data")).toEqual([flushed(content)]);
    }
    const rest = collect(reply);
    source.write(flushed(KEY.slice(0, 4)), () => source.write(flushed(KEY.slice(4))));
    expect(await rest).toMatchObject({ isWhole: false, bytes: Buffer.alloc(0) });
    expect(await recordOf(shared.pcx, reply)).toMatchObject({
      masked: true,
      code: "upstream_failed",
      detail: expect.stringContaining("cut it before the secret"),
    });
  }
});

test("bytes that wait behind part of a secret are bounded", async () => {
  const start = zlib.gzipSync(KEY.slice(0, 10));
  const sendPadded = (length: number) => send("gzip", Buffer.concat([start], length));
  expect(await sendPadded(2 * 1024 * 1024)).toMatchObject({ status: 200, isWhole: true });
  expect(await sendPadded(2 * 1024 * 1024 + 1)).toMatchObject({ status: 502 });
});

test("a body of any size, coding and chunking arrives as the same bytes, or never shows the secret", async () => {
  const seen = new Set<string>();
  const cases = fc.record({
    formats: fc.array(fc.constantFrom(...Object.values(FORMATS)), { maxLength: 2 }),
    size: fc.oneof(fc.nat(200), fc.nat(40_000), fc.integer({ min: 700_000, max: 1_200_000 })),
    seed: fc.nat(255),
    insert: fc.constantFrom("", KEY.slice(0, -1), KEY, encodeURIComponent(KEY)),
    percent: fc.nat(100),
    cuts: fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 90_000 })), { maxLength: 30 }),
    type: fc.constantFrom("text/event-stream", "application/json"),
    hasLength: fc.boolean(),
  });
  const property = fc.asyncProperty(cases, async ({ formats, size, seed, insert, percent, cuts, type, hasLength }) => {
    const before = `${noise(Math.floor((size * percent) / 100), seed)}\n`;
    const content = `${before}${insert}\n${noise(size - before.length + 1, seed + 1)}`;
    const sent = formats.reduce((bytes, { write }) => write(bytes), Buffer.from(content));
    const label = formats.map(({ label }) => label).join(", ") || "identity";
    respond = async (response) => {
      response.writeHead(200, {
        "content-type": type,
        "content-encoding": label,
        ...(hasLength && { "content-length": sent.length }),
      });
      let at = 0;
      for (const length of cuts) {
        await new Promise((done) => response.write(sent.subarray(at, at + length), done));
        at += length;
      }
      response.end(sent.subarray(at));
    };
    const got = await collect(await open(shared.pcx.gateway, "/c/api/", { headers: AS_CI }));

    if (insert.length < KEY.length) {
      seen.add("same");
      expect([got.isWhole, got.headers["content-encoding"], got.bytes.equals(sent)]).toEqual([true, label, true]);
    } else if (got.isWhole) {
      seen.add("masked");
      const shown = got.bytes.toString();
      const after = before.length + insert.length;
      expect(shown.slice(before.length + 3, after)).toBe("*".repeat(insert.length - 3));
      expect(shown.startsWith(before) && shown.slice(after) === content.slice(after)).toBe(true);
    } else {
      seen.add("cut");
      expect(got.bytes.equals(sent.subarray(0, got.bytes.length))).toBe(true);
      // Three bytes may pass if the machine stalls just there.
      const readable = formats.reduceRight((bytes, { read }) => read(bytes), got.bytes);
      expect(readable.length).toBeLessThanOrEqual(before.length + 3);
    }
  });
  await fc.assert(property, { numRuns: 120, endOnFailure: true });
  expect([...seen].sort()).toEqual(["cut", "masked", "same"]);
});

test("of a compressed stream that comes byte by byte, the caller can decode what is before the secret, and no more", async () => {
  for (const { label, write, read } of Object.values(FORMATS)) {
    const before = `${noise(40)}\n`;
    const sent = write(`${before}${KEY}\n`);
    const headers = { "content-type": "text/event-stream", "content-encoding": label };
    const { source, reply } = await begin(headers, sent.subarray(0, 12));
    const collecting = collect(reply);
    for (const byte of sent.subarray(12)) {
      source.write(Buffer.of(byte));
      // A round trip through the gateway, so that each byte reaches it alone.
      await shared.pcx.ask("/c/api/ping");
    }
    const { bytes, isWhole } = await collecting;
    expect(isWhole).toBe(false);
    expect(read(bytes).toString().slice(0, 30)).toBe(before.slice(0, 30));
    expect(read(bytes).length).toBeLessThanOrEqual(before.length + 3);
  }
});

test("a bomb takes little memory, holds up no other request, and stops when its caller leaves", async () => {
  const { pcx } = shared;
  const status = (name: string) => readFileSync(`/proc/${pcx.child.pid}/${name}`, "utf8");
  const residentMb = () => Number(/VmRSS:\s+(\d+)/.exec(status("status"))[1]) / 1024;
  const member = zlib.gzipSync(Buffer.alloc(16 * 1024 * 1024));
  const bombOf = (members: number) => zlib.gzipSync(Buffer.concat(Array(members).fill(member)));

  const before = residentMb();
  let [peak, served, isOver] = [before, 0, false];
  const bomb = bombOf(16);
  const passing = send("gzip, gzip", bomb).finally(() => (isOver = true));
  while (!isOver) {
    expect((await pcx.ask("/c/api/ping")).text).toBe("ok");
    [peak, served] = [Math.max(peak, residentMb()), served + 1];
  }
  expect((await passing).bytes).toEqual(bomb);
  expect(served).toBeGreaterThan(5);
  expect(peak - before).toBeLessThan(128);

  // A terabyte, which would take the rest of the run.
  const endless = zlib.gzipSync(Buffer.concat(Array(4000).fill(bomb)));
  const leaving = new AbortController();
  const written = new Promise((resolve) => {
    respond = (response) => response.writeHead(200, { "content-encoding": "gzip, gzip, gzip" }).end(endless, resolve);
  });
  const asking = fetch(`${pcx.gateway}/c/api/endless`, { headers: AS_CI, signal: leaving.signal });
  await written;
  await pcx.ask("/c/api/ping");
  leaving.abort();
  await expect(asking).rejects.toThrow("aborted");
  const cpuTicks = () => status("stat").split(" ").slice(13, 15).join();
  await until(async () => {
    const ticks = cpuTicks();
    await new Promise((resolve) => setTimeout(resolve, 200));
    return cpuTicks() === ticks;
  });
});

test("Accept-Encoding is narrowed only where there is a secret that travels", async () => {
  const offered = async (name: string, offer: string) => {
    await shared.pcx.ask(`/c/${name}/ping`, { headers: { "accept-encoding": offer } });
    return shared.upstream.seen.at(-1)?.headers["accept-encoding"];
  };
  expect(await offered("api", "zstd, gzip;q=0.5, br, *")).toBe("gzip;q=0.5, br");
  expect(await offered("api", "zstd")).toBe("identity");
  expect(await offered("session", "zstd")).toBe("identity");
  expect(await offered("aws", "zstd")).toBe("zstd");
  expect(await offered("keyless", "zstd")).toBe("zstd");
});

test("fetch and tools read a compressed reply, and a model's compressed stream is still counted", async () => {
  const { pcx } = shared;
  const large = noise(900_000);
  const request = () => pcx.owner.tools.call("http.request", { connection: "api" });
  for (const { label, write } of Object.values(FORMATS)) {
    const headers = { "content-type": "text/plain", "content-encoding": label };
    respond = (response) => response.writeHead(200, headers).end(write(large));
    expect((await (await fetch(`${pcx.gateway}/c/api/`, { headers: AS_CI })).text()) === large).toBe(true);
    expect(JSON.stringify(await request()).includes(large)).toBe(true);
  }
  respond = (response) => response.writeHead(206, { "content-encoding": "gzip" }).end("part");
  expect(await request()).toMatchObject({ status: 206 });

  const choices = [{ index: 0, delta: { content: "hi" }, finish_reason: "stop" }];
  const chunk = { id: "1", model: "m", choices, usage: { prompt_tokens: 7, completion_tokens: 3 } };
  const events = `data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`;
  const headers = { "content-type": "text/event-stream", "content-encoding": "gzip" };
  respond = (response) => response.writeHead(200, headers).end(zlib.gzipSync(events));
  const body = JSON.stringify({ model: "m", messages: [], stream: true, stream_options: { include_usage: true } });
  expect((await pcx.ask("/c/model/chat/completions", { method: "POST", body })).text).toBe(events);
  expect(await usageOf(pcx.owner, 1)).toMatchObject([{ inputTokens: 7, outputTokens: 3 }]);
});
