import { once } from "node:events";
import http from "node:http";
import type { Writable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { MiB } from "../../proto/units.ts";
import {
  AS_CI,
  BEARER,
  KEY,
  openTunnel,
  openWebSocket,
  rawHead,
  recordOf,
  startHoldingUpstream,
  until,
  withTokens,
} from "../../testkit/gateway.ts";
import { open, sendRaw } from "../../testkit/http.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { LOOPBACK, startRawUpstream, startUpstream } from "../../testkit/upstream.ts";

const callers = withTokens({ ci: { connections: ["*"], hosts: ["127.0.0.1:*"], private: LOOPBACK } });
/** Well above what the kernel's socket buffers hold. */
const MORE_THAN_BUFFERS = 128 * MiB;

/** Writes until the reader has taken nothing for a while, and says how much that was. */
async function writeUntilStalled(stream: Writable): Promise<number> {
  const block = Buffer.alloc(MiB);
  let written = 0;
  for (let moving = true; moving && written < MORE_THAN_BUFFERS; written += block.length) {
    if (!stream.write(block)) moving = await Promise.race([once(stream, "drain").then(() => true), sleep(250, false)]);
  }
  return written;
}

test("bodies stream both ways as they are sent, at the pace of their reader, until the caller leaves", async () => {
  const upstream = await startHoldingUpstream();
  const pcx = await startPcx({ connections: { api: { ...upstream.connection, auth: BEARER } } });

  const opening = open(pcx.gateway, "/c/api/hold", { headers: AS_CI });
  const source = await upstream.nextHeld();
  source.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  const events = (await opening).setEncoding("utf8");
  for (const event of ["data: one\n\n", ": ping\n\n", "data: ends as the key begins: sk"]) {
    source.write(event);
    expect(await once(events, "data")).toEqual([event]);
  }
  events.destroy();
  await once(source, "close");
  expect(await recordOf(pcx, events)).toMatchObject({ status: 200, code: "cancelled" });

  const upload = http.request(`${pcx.gateway}/c/api/hold`, { method: "POST", headers: AS_CI, agent: false });
  const uploaded = await writeUntilStalled(upload);
  expect(uploaded).toBeLessThan(MORE_THAN_BUFFERS);
  const reply = await upstream.nextHeld();
  upload.end();
  expect((await buffer(reply.req)).length).toBe(uploaded);
  const responding = once(upload, "response");
  const downloaded = await writeUntilStalled(reply);
  expect(downloaded).toBeLessThan(MORE_THAN_BUFFERS);
  reply.end();
  expect((await buffer((await responding)[0])).length).toBe(downloaded);

  const leavers = {
    "before the reply": [rawHead("GET /c/api/hold")],
    "in an upload": [`${rawHead("PUT /c/api/hold", "Content-Length: 100")}part`],
    "before a WebSocket opens": [rawHead("GET /c/api/hold", "Connection: Upgrade", "Upgrade: websocket")],
    "with requests pipelined": [rawHead("GET /c/api/hold"), rawHead("GET /c/api/hold")],
  };
  for (const [when, requests] of Object.entries(leavers)) {
    const { socket } = sendRaw(pcx.gateway, requests.join(""));
    const held = await Promise.all(requests.map(() => upstream.nextHeld()));
    socket.destroy();
    await expect.poll(() => held.every((response) => response.destroyed), { message: when }).toBe(true);
  }
});

test("a WebSocket and a tunnel carry both directions, and each direction ends by itself", async () => {
  const upstream = await startUpstream();
  const verifyClient = ({ req }: { req: http.IncomingMessage }) => req.url === "/chat";
  new WebSocketServer({ server: upstream.server, perMessageDeflate: true, verifyClient }).on(
    "connection",
    (socket, request) => {
      socket.send(`hello, ${request.headers.authorization}`);
      socket.on("message", (message) => socket.send(message));
    },
  );
  const counting = await startRawUpstream((socket) => {
    let bytes = 0;
    socket.on("data", (chunk) => (bytes += chunk.length)).on("end", () => socket.end(`${"x".repeat(MiB)} ${bytes}`));
  });
  const listening = await startRawUpstream((socket) => socket.end("go on"));
  const pcx = await startPcx({ callers, connections: { api: { ...upstream.connection, auth: BEARER } } });

  const socket = openWebSocket(pcx, "/c/api/chat");
  const [[handshake], [greeting]] = await Promise.all([once(socket, "upgrade"), once(socket, "message")]);
  expect(String(greeting)).toBe(`hello, Bearer ${"*".repeat(KEY.length)}`);
  expect(socket.extensions).toBe("");
  for (const message of [`ends as the key begins: ${KEY.slice(0, 9)}`, "y".repeat(200_000)]) {
    socket.send(message);
    expect(String((await once(socket, "message"))[0])).toBe(message);
  }
  socket.close(4000);
  expect((await once(socket, "close"))[0]).toBe(4000);
  const record = await recordOf(pcx, handshake);
  expect(record).toMatchObject({ status: 101, masked: true });
  expect.soft(record.code).toBeUndefined();

  const [, turnedDown] = await once(openWebSocket(pcx, "/c/api/closed"), "unexpected-response");
  expect([turnedDown.statusCode, await text(turnedDown)]).toEqual([401, "Unauthorized"]);
  expect((await once(openWebSocket(pcx, "/c/none/chat"), "unexpected-response"))[1].statusCode).toBe(403);

  const callerEndsFirst = await openTunnel(pcx, `127.0.0.1:${counting.port}`);
  callerEndsFirst.socket.end("12345");
  expect((await callerEndsFirst.closed).endsWith(`\r\n\r\n${"x".repeat(MiB)} 5`)).toBe(true);
  expect(await recordOf(pcx, callerEndsFirst)).toMatchObject({ requestBytes: 5, replyBytes: MiB + 2 });

  const upstreamEndsFirst = await openTunnel(pcx, `127.0.0.1:${listening.port}`);
  upstreamEndsFirst.socket.allowHalfOpen = true;
  const sent = await writeUntilStalled(upstreamEndsFirst.socket);
  expect(sent).toBeLessThan(MORE_THAN_BUFFERS);
  upstreamEndsFirst.socket.end();
  expect((await buffer(await until(() => listening.sockets[0]))).length).toBe(sent);
  expect((await recordOf(pcx, upstreamEndsFirst)).code).toBeUndefined();
});
