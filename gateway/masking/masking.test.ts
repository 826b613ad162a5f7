import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import zlib from "node:zlib";
import { expect, test } from "vitest";
import { AS_CI, BEARER, KEY, recordOf, startHoldingUpstream } from "../../testkit/gateway.ts";
import { open } from "../../testkit/http.ts";
import { startPcx } from "../../testkit/pcx.ts";

const MASKED = "*".repeat(KEY.length);

async function startEchoes() {
  const upstream = await startHoldingUpstream();
  const { connection } = upstream;
  const pcx = await startPcx({
    connections: {
      api: { ...connection, auth: BEARER, headers: { "X-App": { secret: "app-secret" }, "X-Version": "2026-12-25" } },
      basic: { ...connection, auth: { type: "basic", user: "account-17", password: KEY } },
      query: { ...connection, auth: { type: "query", name: "key", token: KEY } },
      short: { ...connection, auth: { type: "bearer", token: "abcde" } },
      keyless: connection,
    },
  });
  const through = async (name: string, reply: (response: ServerResponse) => unknown) => {
    const asking = pcx.ask(`/c/${name}/hold`);
    await reply(await upstream.nextHeld());
    return asking;
  };
  const stream = async (headers: Record<string, string>) => {
    const opening = open(pcx.gateway, "/c/api/hold", { headers: AS_CI });
    const source = await upstream.nextHeld();
    source.writeHead(200, headers).flushHeaders();
    return { source, reply: (await opening).setEncoding("utf8") };
  };
  return { pcx, upstream, through, stream };
}

test("an echoed credential is masked in the head, body and trailers, in each form, across chunks", async () => {
  const { pcx, through, stream } = await startEchoes();

  const echoed = await through("api", (response) =>
    response.writeHead(401, `Bad ${KEY}`, { "x-echo": `was ${KEY}` }).end(`${KEY} app-secret 2026-12-25`),
  );
  expect(echoed).toMatchObject({ headers: { "x-echo": `was ${MASKED}` }, text: `${MASKED} ********** 2026-12-25` });
  expect(await recordOf(pcx, echoed)).toMatchObject({ masked: true });

  const forms = [encodeURIComponent(KEY), KEY.replace("/", "\\/"), btoa(KEY), btoa(`x${KEY}`), btoa(`Bearer  ${KEY}`)];
  for (const form of forms) {
    const answer = await through("api", (response) => response.setHeader("x-echo", form).end(form));
    expect(answer.text).toMatch(/^[^*]{0,11}\*{25,}[^*]{0,4}$/);
    expect([answer.text.length, answer.headers["x-echo"]]).toEqual([form.length, answer.text]);
  }
  expect((await through("query", (reply) => reply.end(reply.req.url))).text).toMatch(/^\/hold\?key=\*+$/);
  const ofBasic = await through("basic", (reply) => reply.end(`account-17 ${KEY} ${reply.req.headers.authorization}`));
  expect(ofBasic.text).toMatch(/^account-17 \*+ Basic \*+$/);
  expect((await through("short", (reply) => reply.end("abcde"))).text).toBe("abcde");
  const honest = await through("api", (reply) => reply.end(KEY.slice(0, -1)));
  expect(honest.text).toBe(KEY.slice(0, -1));
  expect(await recordOf(pcx, honest)).not.toHaveProperty("masked");

  for (const cut of [1, 3, 4, KEY.length - 1]) {
    const { source, reply } = await stream({});
    source.write(`<${KEY.slice(0, cut)}`);
    const [first] = await once(reply, "data");
    source.addTrailers({ "x-echo": KEY });
    source.end(`${KEY.slice(cut)}>`);
    const passed = cut <= 3 ? cut : 0;
    expect(first + (await text(reply))).toBe(`<${KEY.slice(0, passed)}${MASKED.slice(passed)}>`);
    expect(reply.trailers).toEqual({ "x-echo": MASKED });
  }
});

test("a compressed reply is checked too: it passes as it is if small and clean, and else is decoded", async () => {
  const { pcx, upstream, through, stream } = await startEchoes();
  const send = (coding: string, bytes: Buffer, name = "api") =>
    through(name, (response) => response.setHeader("content-encoding", coding).end(bytes));
  const large = randomBytes(600_000).toString("base64");
  const quickly = { params: { [zlib.constants.BROTLI_PARAM_QUALITY]: 1 } };
  const codings = {
    gzip: zlib.gzipSync,
    deflate: zlib.deflateSync,
    br: (plain: string) => zlib.brotliCompressSync(plain, quickly),
  };

  for (const [coding, compress] of Object.entries(codings)) {
    const clean = await send(coding, compress("nothing to hide"));
    expect([clean.headers["content-encoding"], clean.bytes]).toEqual([coding, compress("nothing to hide")]);
    for (const before of ["small ", large, "0".repeat(5_000_000)]) {
      const answer = await send(coding, compress(`${before}${KEY}!`));
      expect(answer.headers).not.toHaveProperty("content-encoding");
      expect(answer.text === `${before}${MASKED}!`, `${coding} after ${before.length} bytes`).toBe(true);
    }
  }

  for (const type of ["text/event-stream", "application/x-ndjson"]) {
    const { source, reply } = await stream({ "content-type": type, "content-encoding": "gzip" });
    const gzip = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
    gzip.pipe(source);
    gzip.write(`data: ${KEY}\n\n`);
    expect(await once(reply, "data")).toEqual([`data: ${MASKED}\n\n`]);
    gzip.end("last");
    expect(await text(reply)).toBe("last");
  }

  const padded = await stream({ "content-encoding": "gzip" });
  padded.source.write(Buffer.concat([zlib.gzipSync("padded"), Buffer.alloc(4)]));
  expect(await once(padded.reply, "data")).toEqual(["padded"]);
  padded.source.end();
  expect(await text(padded.reply)).toBe("");

  const whole = zlib.gzipSync(`${KEY} and more`);
  for (const [coding, bytes] of Object.entries({ zstd: whole, "gzip, gzip": whole, gzip: whole.subarray(0, -9) })) {
    expect(await send(coding, bytes), coding).toMatchObject({ status: 502, body: { code: "upstream_failed" } });
    expect(await send(coding, bytes, "keyless")).toMatchObject({ status: 200, bytes });
  }
  const range = await through("api", (reply) => reply.writeHead(206, { "content-encoding": "gzip" }).end(whole));
  expect(range.status).toBe(502);
  await expect(send("gzip", zlib.gzipSync(large).subarray(0, -9))).rejects.toThrow("aborted");

  const offered = async (name: string, offer: string) => {
    await pcx.ask(`/c/${name}/`, { headers: { "accept-encoding": offer } });
    return upstream.seen.at(-1)?.headers["accept-encoding"];
  };
  expect(await offered("api", "zstd, gzip;q=0.5, br, *")).toBe("gzip;q=0.5, br");
  expect(await offered("api", "zstd")).toBe("identity");
  expect(await offered("keyless", "zstd")).toBe("zstd");
});
