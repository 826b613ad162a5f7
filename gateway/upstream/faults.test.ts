import { once } from "node:events";
import type { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { AS_CI, BEARER, openTunnel, rawHead, recordOf, until, withTokens } from "../../testkit/gateway.ts";
import { open, sendRaw } from "../../testkit/http.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { LOOPBACK, startRawUpstream, startUpstream } from "../../testkit/upstream.ts";

test("each upstream fault has its own code, and a reply that is cut short never looks whole", async () => {
  const waiting: Socket[] = [];
  const raw = await startRawUpstream((socket) => socket.once("data", () => waiting.push(socket)));
  const nextSocket = () => until(() => waiting.shift());
  const plain = await startUpstream();
  const stopped = await startUpstream(undefined, { host: "127.0.0.3" });
  const dns = await startDns({ "broken.test": "fail", "silent.test": "hang" });
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      unknown: { url: "http://unknown.test" },
      broken: { url: "http://broken.test" },
      silent: { url: "http://silent.test", limits: { connect: "100ms" } },
      stopped: { url: stopped.url, private: ["127.0.0.3"] },
      notTls: { ...plain.connection, url: `https://127.0.0.1:${plain.port}` },
      raw: { ...raw.connection, auth: BEARER },
    },
    callers: withTokens({ ci: { connections: ["*"], hosts: ["*:*"], private: [...LOOPBACK, "127.0.0.3"] } }),
  });
  stopped.server.close();

  const faults = {
    unknown: [502, "dns_failed"],
    broken: [502, "dns_failed"],
    silent: [504, "timeout"],
    stopped: [502, "connect_failed"],
    notTls: [502, "tls_failed"],
  };
  for (const [name, [status, code]] of Object.entries(faults)) {
    const answer = await pcx.ask(`/c/${name}/`, { method: "POST", body: "x".repeat(1000) });
    expect(answer, name).toMatchObject({ status, body: { code } });
    expect(answer.headers["proxy-status"]).toMatch(/^pcx; error=/);
  }
  const tunnel = await openTunnel(pcx, `127.0.0.3:${stopped.port}`);
  expect(await recordOf(pcx, tunnel)).toMatchObject({ status: 502, code: "connect_failed" });

  const OK = "HTTP/1.1 200 OK\r\n";
  const unusable = [
    "",
    "SSH-2.0\r\n",
    `${OK}Content-Le`,
    `${OK}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab`,
    `${OK}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`,
    `${OK}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n`,
    `${OK}X-Bad: a\x01b\r\n\r\n`,
    `${OK}X Bad: a\r\n\r\n`,
    `${OK}X-Large: ${"x".repeat(70_000)}\r\n\r\n`,
    "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
  ];
  for (const bytes of unusable) {
    const asking = pcx.ask("/c/raw/");
    (await nextSocket()).end(bytes);
    expect.soft(await asking, bytes.slice(0, 80)).toMatchObject({ status: 502, body: { code: "upstream_failed" } });
  }

  const unasked = pcx.ask("/c/raw/", { method: "POST", body: "acted on" });
  (await nextSocket()).end(`HTTP/1.1 100 Continue\r\n\r\n${OK}Connection: close\r\n\r\nHTTP/1.1 100`);
  expect(await unasked).toMatchObject({ status: 200, text: "HTTP/1.1 100" });

  const CHUNKED = "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n";
  const begun: [rest: string, ending: "end" | "resetAndDestroy", whole: boolean][] = [
    ["Content-Length: 9\r\n\r\npart", "end", false],
    ["Connection: close\r\nContent-Length: 9\r\n\r\npart", "resetAndDestroy", false],
    [CHUNKED, "end", false],
    [`Connection: close\r\n${CHUNKED}`, "end", false],
    [`Connection: close\r\n${CHUNKED}`, "resetAndDestroy", false],
    ["\r\npart", "resetAndDestroy", false],
    ["\r\npart", "end", true],
  ];
  for (const [rest, ending, whole] of begun) {
    const opening = open(pcx.gateway, "/c/raw/", { headers: AS_CI });
    const socket = await nextSocket();
    socket.write(OK + rest);
    const reply = await opening;
    await once(reply, "readable");
    socket[ending]();
    expect.soft(await text(reply).catch(() => "cut"), `${rest} ${ending}`).toBe(whole ? "part" : "cut");
    expect.soft((await recordOf(pcx, reply)).code).toBe(whole ? undefined : "upstream_failed");
  }

  // HTTP/1.0 has no chunks, so only a reset can tell the caller.
  const old = sendRaw(pcx.gateway, `GET /c/raw/ HTTP/1.0\r\nAuthorization: Bearer ${TOKEN}\r\n\r\n`);
  const socket = await nextSocket();
  socket.write(OK + CHUNKED);
  await until(() => old.received().endsWith("part"));
  socket.end();
  expect(await once(old.socket, "error")).toMatchObject([{ code: "ECONNRESET" }]);
});

test("a stale socket's request is sent again only if that can do no harm, and no socket outlasts an odd body", async () => {
  const used = new WeakSet<Socket>();
  const plain = await startUpstream();
  const upstream = await startUpstream((request, response) => {
    if (used.has(request.socket) || request.url === "/never") request.socket.destroy();
    else request.pipe(response);
    used.add(request.socket);
  });
  const pcx = await startPcx({ connections: { api: upstream.connection, plain: plain.connection } });
  const onUsedSocket = async (method: string, path: string, body = "", ...headers: string[]) => {
    await pcx.ask("/c/api/warm");
    const before = upstream.seen.length;
    const framing = headers.length > 0 ? headers : [`Content-Length: ${body.length}`];
    const head = rawHead(`${method} /c/api${path}`, ...framing, "Connection: close");
    const reply = await sendRaw(pcx.gateway, head + body).closed;
    return { status: Number(reply.split(" ")[1]), sent: upstream.seen.length - before };
  };

  expect(await onUsedSocket("GET", "/")).toEqual({ status: 200, sent: 2 });
  expect(await onUsedSocket("PUT", "/", "body")).toEqual({ status: 200, sent: 2 });
  expect(await onUsedSocket("GET", "/never")).toEqual({ status: 502, sent: 2 });
  expect(await onUsedSocket("POST", "/", "body")).toEqual({ status: 502, sent: 1 });
  expect(await onUsedSocket("PUT", "/", "1\r\na\r\n0\r\n\r\n", "Transfer-Encoding: chunked")).toEqual({
    status: 502,
    sent: 1,
  });

  const socketsAfter = async (method: string, body: string) => {
    const head = rawHead(`${method} /c/plain/`, `Content-Length: ${body.length}`, "Connection: close");
    expect(await sendRaw(pcx.gateway, head + body).closed).toMatch(/^HTTP\/1.1 200/);
    await pcx.ask("/c/plain/");
    return plain.sockets.length;
  };
  expect([await socketsAfter("POST", "body"), await socketsAfter("DELETE", "")]).toEqual([1, 1]);
  expect([await socketsAfter("GET", "body"), await socketsAfter("DELETE", "body")]).toEqual([2, 3]);
});
