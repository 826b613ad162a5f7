/** What a program can make `pcx exec` hold, outside its sandbox. */
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { TLSSocket } from "node:tls";
import { describe, expect, test } from "vitest";
import { DIAL_TIMEOUT_MS, MAX_LINE_BYTES, MAX_SOCKETS, Relay } from "../../node-agent/network/relay.ts";
import { MAX_MESSAGE_BYTES } from "../../proto/module/json.ts";
import { SECOND } from "../../proto/units.ts";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { until } from "../../testkit/gateway.ts";
import { ask, sendRaw } from "../../testkit/http.ts";
import { atEnd } from "../../testkit/lifetime.ts";
import { many, text } from "../../testkit/limits.ts";
import { listenOnLoopback, startRawUpstream } from "../../testkit/upstream.ts";
import { createMcpForwarder, MAX_HELD_BYTES } from "./mcp-forwarder.ts";

const certificate = sharedCertificate(["127.0.0.1"]);

async function startRelay() {
  const gateway = await startRawUpstream((socket) => socket.resume().end("HTTP/1.1 200 OK\r\n\r\n"));
  const relay = new Relay({ name: "", current: async () => ({ pass: "pass", gateways: [gateway] }) }, () => {});
  return startRawUpstream((socket) => relay.accept(socket));
}

/** Its host never answers. */
async function startForwarder() {
  const calls = [];
  const fetch = (_, { body }) => new Promise(() => calls.push(body.size));
  const server = createMcpForwarder({ accessAsCaller: async () => ({ url: "", token: "", fetch }) });
  return { calls, ...(await listenOnLoopback(server, "http")) };
}

describe.for([
  ["the relay", startRelay],
  ["MCP", startForwarder],
])("%s", ([, start]) => {
  test("takes so many connections, and closes the next", async () => {
    const { port, sockets } = await start();
    for (let count = 0; count <= MAX_SOCKETS; count++) {
      const socket = connect(port, "127.0.0.1").on("error", () => {});
      atEnd(() => socket.destroy());
      await once(socket, "connect").catch(() => {});
    }
    await until(() => sockets.length > MAX_SOCKETS);
    expect(sockets.filter(({ destroyed }) => destroyed)).toEqual([sockets.at(-1)]);
  });
});

test("the relay refuses a first line that does not end in time", async () => {
  const { url } = await startRelay();
  const line = `GET /${text(MAX_LINE_BYTES - "GET / HTTP/1.1\r\n".length)} HTTP/1.1\r\n`;
  expect(await sendRaw(url, line).closed).toMatch(/^HTTP\/1.1 200/);
  expect(await sendRaw(url, `${line.slice(0, -2)}xxx`).closed).toMatch(/^HTTP\/1.1 400/);
});

test("a gateway has 3 s to take a dial, and then the relay tries the next", async () => {
  const { cert, key } = certificate;
  async function answeringAfter(ms) {
    const server = createServer({ pauseOnConnect: true }, async (socket) => {
      await sleep(ms);
      new TLSSocket(socket, { isServer: true, cert, key }).on("error", () => {});
    });
    const { url } = await listenOnLoopback(server, "https");
    return { url, fingerprint: new X509Certificate(cert).fingerprint256 };
  }
  const dial = (...gateways) => new Relay({ name: "it", current: async () => ({ gateways }) }, () => {}).check();
  const [prompt, slow, late] = await Promise.all(
    [0, DIAL_TIMEOUT_MS - SECOND, DIAL_TIMEOUT_MS + SECOND].map(answeringAfter),
  );
  const refusal = { code: "unavailable", message: `it reaches no gateway (${late.url}: no answer within 3 s)` };
  await Promise.all([dial(slow), expect(dial(late)).rejects.toMatchObject(refusal), dial(late, prompt)]);
});

test("open MCP calls may hold so many bytes together", async () => {
  const { url, calls } = await startForwarder();
  const call = (bytes) => ask(url, "/mcp", { method: "POST", body: Buffer.alloc(bytes) });
  const sizes = many(MAX_HELD_BYTES / MAX_MESSAGE_BYTES, () => MAX_MESSAGE_BYTES);
  for (const bytes of sizes) call(bytes).catch(() => {});
  await expect.poll(() => calls).toEqual(sizes);
  expect(await call(1)).toMatchObject({ status: 503, body: { code: "overloaded" } });
});
