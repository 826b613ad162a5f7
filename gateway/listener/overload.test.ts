import { expect, test } from "vitest";
import { rawHead, tokenOf, until } from "../../testkit/gateway.ts";
import { ask, sendRaw } from "../../testkit/http.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const NO_TOKEN = "GET /c/api/ HTTP/1.1\r\nHost: pcx\r\n\r\n";

function count(text: string, status: number): number {
  return text.split(`HTTP/1.1 ${status} `).length - 1;
}

test("a flood of refusals is answered in full but slowly, and each has its record", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: upstream.connection }, maxWait: "1min" });

  async function flood(request: string, status: number): Promise<number> {
    const startedAt = performance.now();
    const client = sendRaw(pcx.gateway, request.repeat(1200));
    await until(() => count(client.received(), status) === 1200);
    return performance.now() - startedAt;
  }
  const forbidden = rawHead("GET /c/other/");
  const floods = [flood(forbidden, 403), flood(forbidden.replace(TOKEN, tokenOf("nobody")), 401)];
  expect((await pcx.ask("/c/api/")).status).toBe(200);
  for (const ms of await Promise.all(floods)) expect(ms).toBeGreaterThan(950);
  await until(async () => (await pcx.records({ denied: true })).length === 1200);
});

test("a queue that stays too long is cut with 503s, while probes pass, and then all is as before", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: upstream.connection }, maxWait: "1ms" });

  let refusal: string | undefined;
  const clients = Array.from({ length: 8 }, () => sendRaw(pcx.gateway, NO_TOKEN.repeat(1000)));
  for (const { socket } of clients) {
    socket.removeAllListeners("data").on("data", (text: string) => {
      refusal ??= /HTTP\/1.1 503 .*?}\n/s.exec(text)?.[0];
      socket.write(NO_TOKEN.repeat(text.split("}\n").length - 1));
    });
  }
  expect(await until(() => refusal)).toMatch(/Retry-After: 1\r\n.*"code":"overloaded"/s);
  expect((await ask(pcx.gateway, "/readyz")).status).toBe(200);

  for (const { socket } of clients) socket.destroy();
  await until(async () => (await pcx.ask("/c/api/")).status === 200);
  expect((await ask(pcx.metrics, "/metrics")).text).toMatch(/unidentified_requests_total\{code="overloaded"\} [1-9]/);
});

test("a request whose caller has left before its turn is recorded, and not sent", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: upstream.connection } });
  await sendRaw(pcx.gateway, `${rawHead("GET /c/api/left")}not HTTP\r\n\r\n`).closed;
  expect(await until(async () => (await pcx.records())[0])).toMatchObject({ path: "/left", status: 499 });
  expect(upstream.seen).toEqual([]);
});
