import { once } from "node:events";
import { text } from "node:stream/consumers";
import { createSecureContext } from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { makeCertificate } from "../testkit/certificates.ts";
import { PROXY_LOGIN, startParentProxy } from "../testkit/parent-proxy.ts";
import { startRawUpstream, startUpstream } from "../testkit/upstream.ts";
import { createGuard } from "./guard.ts";
import { parseRange } from "./ranges.ts";

function dialThrough(parentProxy, port, options = {}) {
  const guard = createGuard({ parentProxy });
  onTestFinished(guard.close);
  return guard.dial(
    { host: "127.0.0.1", port, granted: [parseRange("127.0.0.1/32")] },
    { timeoutMs: 10_000, ...options },
  );
}

test("TLS runs inside a tunnel through an https proxy, whose own certificate is checked", async () => {
  const tls = makeCertificate(["127.0.0.1"]);
  const [{ url }, { port }] = [await startParentProxy(tls), await startUpstream(undefined, { tls })];
  const options = { tls: { secureContext: createSecureContext({ ca: tls.ca }) } };
  const socket = await dialThrough({ url, ca: tls.ca, ...PROXY_LOGIN }, port, options);
  socket.write("GET / HTTP/1.0\r\n\r\n");
  expect(await text(socket)).toMatch(/ok$/);
  await expect(dialThrough({ url, ...PROXY_LOGIN }, port, options)).rejects.toThrow(/parent proxy.*TLS/);
  await expect(dialThrough({ url, ca: tls.ca }, port)).rejects.toThrow("it answered 407");
});

test("bytes that come with the proxy's answer are kept, and a silent proxy is given up at the deadline", async () => {
  const eager = await startRawUpstream((socket) =>
    socket.once("data", () => socket.end("HTTP/1.1 200 OK\r\n\r\n220 hi")),
  );
  expect(await text(await dialThrough({ url: eager.url }, 25))).toBe("220 hi");

  const ended = [];
  const silent = await startRawUpstream((socket) => ended.push(once(socket.resume(), "end")));
  await expect(dialThrough({ url: silent.url }, 25, { timeoutMs: 500 })).rejects.toMatchObject({ code: "timeout" });
  expect(await Promise.all(ended)).toHaveLength(1);
});
