import { once } from "node:events";
import { constants } from "node:http2";
import { runInNewContext } from "node:vm";
import { gunzipSync, gzipSync } from "node:zlib";
import * as grpc from "@grpc/grpc-js";
import { describe, expect, test } from "vitest";
import { MiB } from "../proto/units.ts";
import { makeCertificate } from "../testkit/certificates.ts";
import { startFleet } from "../testkit/fleet.ts";
import { BEARER, KEY, recordOf, tokenOf, until, withTokens } from "../testkit/gateway.ts";
import { grpcClient, metadataOf, ORDERS, startGrpcUpstream } from "../testkit/grpc.ts";
import { ask } from "../testkit/http.ts";
import { answerOn, askHttp2, connectHttp2, startHttp2Upstream } from "../testkit/http2.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { blockIn } from "../testkit/manual.ts";
import { startIssuer } from "../testkit/oauth.ts";
import { readRecords, startPcx, TOKEN } from "../testkit/pcx.ts";
import { startUpstream } from "../testkit/upstream.ts";
import { framed, MAX_COMPRESSED_MESSAGE_BYTES } from "./masking/grpc-messages.ts";

const MASKED = "*".repeat(KEY.length);
const message = (text) => framed(Buffer.from(text), false);

const shared = forThisFile(async () => {
  const upstream = await startGrpcUpstream();
  const streams = [];
  const bare = await startHttp2Upstream((stream) => streams.push(stream));
  const http1 = await startUpstream();
  const issuer = await startIssuer();
  const orders = { ...upstream.connection, auth: BEARER };
  const pcx = await startPcx({
    connections: {
      orders: {
        ...orders,
        allow: ["Get", "List", "Upload", "Chat", "Hold"].map((name) => `POST /shop.Orders/${name}`),
      },
      single: { ...orders, limits: { concurrency: 1, queue: "0s" } },
      queued: { ...orders, limits: { concurrency: 1, queue: "20s" } },
      quiet: { ...orders, limits: { idle: "200ms" } },
      fragile: { ...orders, breaker: { failures: 2, pause: "1min" } },
      inside: { url: upstream.connection.url },
      bare: { ...bare.connection, auth: BEARER },
      renewed: { ...bare.connection, auth: issuer.auth },
      http1: { ...http1.connection, auth: BEARER, breaker: { failures: 1, pause: "1min" } },
      mistaken: { ...http1.connection, http2: true, breaker: { failures: 1, pause: "1min" } },
    },
    callers: { ci: { token: TOKEN, connections: ["*"] }, ...withTokens({ leaver: { connections: ["orders"] } }) },
  });
  return { pcx, upstream, bare, streams, http1 };
});

const clientOf = (connection, channel?) => grpcClient(shared.pcx.gateway, `${TOKEN}@${connection}`, channel);
const nextHeld = () => until(() => shared.upstream.held.shift());
const nextStream = () => until(() => shared.streams.shift());
const callOn = (connection, more = {}) => ({
  ":method": "POST",
  ":path": `/c/${connection}/shop.Orders/Hold`,
  "content-type": "application/grpc",
  authorization: `Bearer ${TOKEN}`,
  ...more,
});

/** A call whose reply the test writes itself. */
async function answeredBy(fields, chunks, trailers: object = { "grpc-status": "0" }) {
  const answer = askHttp2(connectHttp2(shared.pcx.gateway), callOn("bare"), message("hi"));
  const stream = await nextStream();
  stream.resume().respond({ "content-type": "application/grpc", ...fields }, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers(trailers));
  for (const chunk of chunks) stream.write(chunk);
  stream.end();
  return answer;
}

test("all four kinds of call pass, with the key in place of the token, their metadata and their trailers", async () => {
  const { pcx, upstream } = shared;
  const client = clientOf("orders");
  const metadata = metadataOf({ "tenant-bin": Buffer.from([0, 255, 7]) });
  const unary = client.open("get", { metadata });
  unary.stream.end("one");
  const ended = await unary.ended;
  expect(ended).toMatchObject({ status: "OK", messages: ["one"] });
  expect(ended.trailers.get("cost")).toEqual(["7"]);
  expect(upstream.seen.at(-1).getMap()).toMatchObject({
    authorization: `Bearer ${KEY}`,
    "tenant-bin": Buffer.from([0, 255, 7]),
  });
  expect(await client.call("list", "3")).toMatchObject({ status: "OK", messages: ["1", "2", "3"] });
  const large = "x".repeat(MiB);
  expect(await client.call("upload", "a", large, "b")).toMatchObject({ status: "OK", messages: [`a${large}b`] });

  const chat = client.open("chat");
  for (const text of ["ping", "pong"]) {
    chat.stream.write(text);
    expect(await once(chat.stream, "data")).toEqual([`${text}!`]);
  }
  chat.stream.end();
  expect((await chat.ended).status).toBe("OK");

  const record = await until(async () => (await pcx.records()).find(({ path }) => path === "/shop.Orders/Chat"));
  expect(record).toMatchObject({
    connection: "orders",
    status: 200,
    grpcStatus: "OK",
    requestBytes: 18,
    replyBytes: 20,
  });
  expect((await pcx.cli(["logs", "--request-id", record.requestId])).stdout).toMatch(/ OK +allowed +ci +POST/);
  await expect
    .poll(async () => (await ask(pcx.metrics, "/metrics")).text)
    .toContain('pcx_gateway_grpc_calls_total{workspace="default",connection="orders",status="OK"} 4');
});

test("an upstream's error passes as it is, also in a reply that is only trailers", async () => {
  const { ended } = clientOf("orders").open("hold");
  (await nextHeld()).emit("error", { code: grpc.status.NOT_FOUND, details: "no order № 7" });
  expect(await ended).toMatchObject({ status: "NOT_FOUND", details: "no order № 7" });

  const stream = connectHttp2(shared.pcx.gateway).request(callOn("bare")).end();
  const answer = answerOn(stream);
  const head = once(stream, "response");
  (await nextStream()).respond({ "content-type": "application/grpc", "grpc-status": "12" }, { endStream: true });
  expect(await head).toMatchObject([{ "grpc-status": "12" }, 5, expect.anything()]);
  expect(await recordOf(shared.pcx, await answer)).toMatchObject({ status: 200, grpcStatus: "UNIMPLEMENTED" });
});

test("pcx's refusals arrive as a status with the reason", async () => {
  const { pcx, upstream, http1 } = shared;
  const calls = upstream.seen.length;
  const refused = (name, words) => ({ status: name, details: expect.stringMatching(words) });
  expect(await clientOf("orders").call("delete", "7")).toMatchObject(
    refused("PERMISSION_DENIED", /^pcx: denied: POST \/shop.Orders\/Delete matches no rule/),
  );
  expect(await grpcClient(pcx.gateway, "wrong@orders").call("get", "7")).toMatchObject(
    refused("UNAUTHENTICATED", /no valid pcx token/),
  );
  expect(await grpcClient(pcx.gateway, TOKEN).call("get", "7")).toMatchObject(
    refused("INVALID_ARGUMENT", /names no connection.*…/),
  );
  // A session to this address is open already, under another connection's `private`.
  expect(await clientOf("inside").call("get", "7")).toMatchObject(
    refused("PERMISSION_DENIED", /resolves to 127.0.0.1/),
  );
  expect(await clientOf("http1").call("get", "7")).toMatchObject(refused("UNAVAILABLE", /did not answer in HTTP\/2/));
  expect([upstream.seen.length, http1.seen]).toEqual([calls, []]);
  const denied = (await pcx.records()).find(({ path }) => path === "/shop.Orders/Delete");
  expect(denied).toMatchObject({ verdict: "denied", status: 403, grpcStatus: "PERMISSION_DENIED" });
});

test("a stream holds its place in a limit until it ends, and cancelling reaches the upstream", async () => {
  const client = clientOf("single");
  const first = client.open("hold");
  const held = await nextHeld();
  expect((await client.call("get", "7")).status).toBe("RESOURCE_EXHAUSTED");
  first.stream.cancel();
  await once(held, "cancelled");
  expect((await client.call("get", "7")).status).toBe("OK");
});

test("a deadline goes upstream less the time spent here, and pcx keeps it for a client that does not", async () => {
  const { pcx } = shared;
  const session = connectHttp2(pcx.gateway);
  const late = askHttp2(session, callOn("bare", { "grpc-timeout": "300m" }), message("hi"));
  const stream = await nextStream();
  const closed = once(stream.resume(), "close");
  expect(Number(/^(\d+)m$/.exec(shared.bare.seen.at(-1)["grpc-timeout"] as string)[1])).toBeLessThanOrEqual(300);
  expect((await late).headers).toMatchObject({ ":status": 200, "grpc-status": "4" });
  await closed;
  expect(stream.rstCode).toBe(8);

  const first = clientOf("queued").open("hold");
  const held = await nextHeld();
  const patient = askHttp2(session, callOn("queued", { "grpc-timeout": "1H" }), message("hi"));
  const hasty = await askHttp2(session, callOn("queued", { "grpc-timeout": "200m" }), message("hi"));
  expect(await recordOf(pcx, hasty)).toMatchObject({ code: "cancelled", grpcStatus: "DEADLINE_EXCEEDED" });
  held.end();
  await first.ended;
  const next = await nextHeld();
  expect(next.getDeadline() - Date.now()).toBeLessThan(3_600_000 - 150);
  expect(next.getDeadline() - Date.now()).toBeGreaterThan(3_500_000);
  next.end();
  await patient;
});

test("a breaker counts UNAVAILABLE, and no caller can open it with short deadlines", async () => {
  const session = connectHttp2(shared.pcx.gateway);
  const client = clientOf("fragile");
  for (let tries = 0; tries < 2; tries++) {
    await askHttp2(session, callOn("fragile", { "grpc-timeout": "100m" }), message("hi"));
  }
  expect((await client.call("get", "7")).status).toBe("OK");
  shared.upstream.held.length = 0;
  for (let tries = 0; tries < 2; tries++) {
    const { ended } = client.open("hold");
    (await nextHeld()).emit("error", { code: grpc.status.UNAVAILABLE, details: "down" });
    await ended;
  }
  expect((await client.call("get", "7")).details).toMatch(/circuit of connection fragile is open.*UNAVAILABLE/);
});

test("calls to an upstream that has no HTTP/2 open its breaker only if the connection says that it has", async () => {
  const { pcx } = shared;
  for (const name of ["http1", "mistaken"])
    expect((await clientOf(name).call("get", "7")).details).toMatch(/did not answer in HTTP\/2/);
  expect((await pcx.ask("/c/http1/")).text).toBe("ok");
  expect((await pcx.ask("/c/mistaken/")).text).toMatch(/circuit of connection mistaken is open/);
});

test("a stream that pcx cuts ends with the reason: when it is silent for too long, or its caller is disabled", async () => {
  const silent = clientOf("quiet").open("chat");
  silent.stream.write("hello");
  expect(await silent.ended).toMatchObject({
    status: "DEADLINE_EXCEEDED",
    details: expect.stringContaining("limits.idle"),
    messages: ["hello!"],
  });

  const [leaving, staying] = [grpcClient(shared.pcx.gateway, `${tokenOf("leaver")}@orders`), clientOf("orders")].map(
    (client) => client.open("chat"),
  );
  for (const { stream } of [leaving, staying]) {
    stream.write("a");
    await once(stream, "data");
  }
  await shared.pcx.owner.callers.disable("leaver");
  expect(await leaving.ended).toMatchObject({
    status: "PERMISSION_DENIED",
    details: expect.stringMatching(/disabled/),
  });
  staying.stream.end("b");
  expect(await staying.ended).toMatchObject({ status: "OK", messages: ["a!", "b!"] });
});

test.for([
  ["a reset with no error", (stream) => stream.destroy(), "INTERNAL"],
  ["a reset with an error", (stream) => stream.destroy(new Error("failed")), "INTERNAL"],
  ["CANCEL", (stream) => stream.close(constants.NGHTTP2_CANCEL), "CANCELLED"],
  ["ENHANCE_YOUR_CALM", (stream) => stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM), "RESOURCE_EXHAUSTED"],
  ["a lost socket", () => shared.bare.sockets.at(-1).destroy(), "UNAVAILABLE"],
] as const)("an upstream that ends a call with %s gives the status that its own client would see", async (row) => {
  const [, end, status] = row;
  const call = clientOf("bare").open("hold");
  const stream = await nextStream();
  stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
  stream.write(message("first"));
  await once(call.stream, "data");
  end(stream);
  expect(await call.ended).toMatchObject({ status, details: expect.stringContaining("may have acted") });
});

test("UNAUTHENTICATED renews a token as 401 does, and the call is sent again", async () => {
  const answer = askHttp2(connectHttp2(shared.pcx.gateway), callOn("renewed"), message("hi"));
  for (const code of ["16", "0"])
    (await nextStream()).respond({ "content-type": "application/grpc", "grpc-status": code }, { endStream: true });
  expect((await answer).headers["grpc-status"]).toBe("0");
  expect(new Set(shared.bare.seen.slice(-2).map(({ authorization }) => authorization)).size).toBe(2);
});

test("the guide's client prints its order, and why its other call is refused", async () => {
  const code = blockIn("docs/guides/grpc.md", "Point the client at the gateway", "js");
  const printed = [];
  runInNewContext(code.replace("127.0.0.1:7400", new URL(shared.pcx.gateway).host), {
    grpc,
    Orders: grpc.makeClientConstructor(ORDERS, "Orders"),
    process: { env: { TOKEN } },
    console: { log: (line) => printed.push(line) },
  });
  await expect.poll(() => printed.sort()).toEqual(["7", expect.stringMatching(/^pcx: denied: .*Delete/)]);
});

describe("masking", () => {
  test("a secret is masked in messages, metadata and the status, and the client can still read them all", async () => {
    const call = clientOf("orders").open("hold");
    const head = once(call.stream, "metadata");
    const held = await nextHeld();
    held.sendMetadata(metadataOf({ echo: KEY }));
    held.write(`your key is ${KEY}.`);
    await once(call.stream, "data");
    const metadata = metadataOf({ "grpc-status-details-bin": Buffer.from(`\x01${KEY}\x02`) });
    held.emit("error", { code: grpc.status.INVALID_ARGUMENT, details: `bad “${KEY}”`, metadata });

    const ended = await call.ended;
    expect(ended).toMatchObject({ details: `bad “${MASKED}”`, messages: [`your key is ${MASKED}.`] });
    expect(String(ended.trailers.get("grpc-status-details-bin")[0])).toBe(`\x01${MASKED}\x02`);
    expect((await head)[0].get("echo")).toEqual([MASKED]);
  });

  test("a message that ends like the start of a secret is not held back", async () => {
    const call = clientOf("orders").open("hold");
    const held = await nextHeld();
    held.write(KEY.slice(0, -1));
    expect(await once(call.stream, "data")).toEqual([KEY.slice(0, -1)]);
    held.end();
  });

  test("a compressed message passes as it is, unless it holds the secret", async () => {
    const clean = framed(gzipSync("nothing here"), true);
    const chunks = [clean, framed(gzipSync(`key ${KEY}`), true), message(KEY), clean];
    const answer = await answeredBy({ "grpc-encoding": "gzip" }, chunks);
    expect(answer.bytes).toEqual(Buffer.concat([clean, message(`key ${MASKED}`), message(MASKED), clean]));
    expect(String(gunzipSync(answer.bytes.subarray(5, clean.length)))).toBe("nothing here");
    expect(await recordOf(shared.pcx, answer)).toMatchObject({ masked: true, grpcStatus: "OK" });

    const compressing = clientOf("orders", { "grpc.default_compression_algorithm": 2 });
    expect(await compressing.call("get", `key ${KEY}`)).toMatchObject({ status: "OK", messages: [`key ${MASKED}`] });
  });

  test("a message that cannot be scanned ends the call, and codings that would hide one are not offered", async () => {
    const unscannable = [
      [{ "grpc-encoding": "snappy" }, framed(Buffer.from(KEY), true), /grpc-encoding is snappy/],
      [
        { "grpc-encoding": "gzip" },
        framed(gzipSync(Buffer.alloc(MAX_COMPRESSED_MESSAGE_BYTES + 1)), true),
        /over 16 MB/,
      ],
      [{}, Buffer.from(KEY), /not framed as gRPC/],
      [{}, message("whole").subarray(0, 3), /ended in the middle/],
    ] as const;
    for (const [fields, bytes, why] of unscannable) {
      const answer = await answeredBy(fields, [bytes]);
      expect([answer.text, answer.trailers]).toMatchObject([
        "",
        { "grpc-status": "13", "grpc-message": expect.stringMatching(why) },
      ]);
    }
    const largest = framed(gzipSync(Buffer.alloc(MAX_COMPRESSED_MESSAGE_BYTES)), true);
    expect((await answeredBy({ "grpc-encoding": "gzip" }, [largest])).bytes).toEqual(largest);
    expect((await answeredBy({ "grpc-encoding": "snappy" }, [message("plain")])).bytes).toEqual(message("plain"));

    void askHttp2(connectHttp2(shared.pcx.gateway), callOn("bare", { "grpc-accept-encoding": "snappy,gzip" }), "");
    await nextStream();
    expect(shared.bare.seen.at(-1)).toMatchObject({ "grpc-accept-encoding": "gzip", te: "trailers" });
  });
});

test("a stopping gateway lets a call to a TLS upstream finish, and takes no new one", async () => {
  const tls = makeCertificate(["127.0.0.1"]);
  const upstream = await startGrpcUpstream(tls);
  const pcx = await startPcx({ connections: { orders: { ...upstream.connection, tls: { ca: tls.ca } } } });
  const chat = grpcClient(pcx.gateway, `${TOKEN}@orders`).open("chat");
  chat.stream.write("before");
  await once(chat.stream, "data");
  const idle = connectHttp2(pcx.gateway);
  await once(idle, "remoteSettings");

  const stopped = pcx.stop();
  expect((await once(idle, "goaway"))[0]).toBe(0);
  chat.stream.end("after");
  expect(await chat.ended).toMatchObject({ status: "OK", messages: ["before!", "after!"] });
  expect((await stopped).code).toBe(0);
});

test("on a mesh, a stream holds the fleet's one place, outlives the host, and is logged", async () => {
  const [fleet, upstream] = await Promise.all([startFleet(), startGrpcUpstream()]);
  const host = await fleet.host();
  const limits = { concurrency: 1, queue: "20s" };
  await host.owner.connections.create({ name: "orders", ...upstream.connection, auth: BEARER, limits });
  await host.owner.callers.create({ name: "shop", connections: ["orders"] });
  const { id, token } = await host.owner.tokens.create({ caller: "shop" });
  const gateways = await Promise.all([fleet.gateway(), fleet.gateway()]);
  const [one, other] = gateways.map(({ gateway }) => grpcClient(gateway, `${token}@orders`));
  for (const client of [one, other]) expect(await client.call("get", "hi")).toMatchObject({ status: "OK" });

  const chat = other.open("chat");
  chat.stream.write("first");
  await once(chat.stream, "data");
  const queued = one.open("get", { deadline: Date.now() + 500 });
  queued.stream.end("hi");
  expect([(await queued.ended).status, upstream.seen.length]).toEqual(["DEADLINE_EXCEEDED", 3]);
  await host.stop();
  chat.stream.write("second");
  await expect.poll(() => chat.messages).toEqual(["first!", "second!"]);
  expect(upstream.seen.at(-1).get("authorization")).toEqual([`Bearer ${KEY}`]);

  const { owner } = await fleet.host({ folder: host.folder });
  await owner.tokens.revoke(id);
  const { status } = await chat.ended;
  expect(status).toMatch(/^(UNAUTHENTICATED|PERMISSION_DENIED)$/);
  const statuses = async () => (await readRecords(owner)).map(({ grpcStatus }) => grpcStatus);
  await expect.poll(statuses).toEqual(expect.arrayContaining(["OK", status]));
});
