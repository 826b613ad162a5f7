import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { makeCertificate } from "../../testkit/certificates.ts";
import { basic, rawHead, withTokens } from "../../testkit/gateway.ts";
import { ask, sendRaw } from "../../testkit/http.ts";
import { needs } from "../../testkit/needs.ts";
import { launch, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

test("a malformed or oversized request gets a 4xx that says why, and the gateway serves on", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: upstream.connection } });
  const post = (...headers: string[]) => rawHead("POST /c/api/", "Connection: close", ...headers);
  const byProxy = (line: string) => rawHead(line, `Proxy-Authorization: ${basic("", TOKEN)}`, "Connection: close");

  const cases: [bytes: string, status: number][] = [
    ["\x16\x03\x01\x02\x00\x01\r\n\r\n", 400],
    ["PRI * HTTP/2.0\r\n\r\nMS\r\n\r\n", 400],
    [rawHead("GET /c/api/a b"), 400],
    [rawHead("GET /c/api/caf\xe9"), 400],
    [post("Content-Length: 1", "Content-Length: 2"), 400],
    [post("Content-Length: -1"), 400],
    [post("Content-Length: 5", "Transfer-Encoding: chunked"), 400],
    [`${post("Transfer-Encoding: gzip, chunked")}0\r\n\r\n`, 400],
    [`${post("Transfer-Encoding: chunked")}zz\r\n`, 400],
    [post("X-Folded: a", " b"), 400],
    [post("X-Spaced : a"), 400],
    [post("X-Bare: a\nX-Next: b"), 400],
    [post().replace("Host: pcx\r\n", ""), 400],
    [post("Expect: a-miracle"), 417],
    [post(`X-Large: ${"x".repeat(33_000)}`), 431],
    [rawHead(`GET /c/api/${"x".repeat(1_000_000)}`), 431],
    [byProxy("GET ftp://127.0.0.1/"), 400],
    [byProxy("CONNECT 127.0.0.1"), 400],
    [byProxy("CONNECT 127.0.0.1:99999"), 400],
  ];
  for (const [bytes, status] of cases) {
    const code = status === 431 ? "too_large" : "invalid";
    expect
      .soft(await sendRaw(pcx.gateway, bytes).closed, JSON.stringify(bytes.slice(0, 160)))
      .toMatch(new RegExp(`^HTTP/1.1 ${status} .*application/problem\\+json.*"code":"${code}"`, "s"));
  }
  expect(upstream.seen).toHaveLength(0);

  const many = Array.from({ length: 900 }, (_, index) => `X-${index}: 1`);
  expect(await sendRaw(pcx.gateway, post(...many)).closed).toMatch(/^HTTP\/1.1 200/);
  expect(upstream.seen[0]?.headers["x-899"]).toBe("1");
  // The upstream's own limit is lower, so its refusal shows that the request got there.
  expect(await pcx.ask("/c/api/", { headers: { "x-large": "x".repeat(32_000) } })).toMatchObject({ text: "" });
  for (const probe of ["/healthz", "/readyz"]) expect((await ask(pcx.gateway, probe)).status).toBe(200);
});

test("with a certificate, the listener serves connections and tunnels over TLS alone", async () => {
  needs("curl");
  const tls = makeCertificate(["127.0.0.1"]);
  const folder = scratchFolder();
  for (const [name, pem] of Object.entries(tls)) writeFileSync(join(folder, name), pem);
  const upstream = await startUpstream((_, response) => response.setHeader("location", "/next").end("ok"));
  const pcx = await startPcx(
    {
      tls: { gateway: { cert: "cert", key: "key" } },
      connections: { api: upstream.connection },
      callers: withTokens({ ci: { connections: ["api"], hosts: ["127.0.0.1:*"], private: LOOPBACK } }),
    },
    { folder },
  );
  const curl = async (...args: string[]) => (await launch("curl", ["-qsSi", ...args], { cwd: folder }).exited).stdout;

  const inClear = sendRaw(pcx.gateway, rawHead("GET /c/api/"));
  await once(inClear.socket, "close");
  expect([inClear.received(), upstream.seen]).toEqual([expect.not.stringContaining("200"), []]);

  expect(pcx.gateway).toMatch(/^https:/);
  expect(await curl("--cacert", "ca", "-u", `:${TOKEN}`, `${pcx.gateway}/c/api/`)).toContain(
    `location: ${pcx.gateway}/c/api/next`,
  );
  expect(await curl("--proxy-cacert", "ca", "-px", pcx.gateway, "-U", `:${TOKEN}`, upstream.url)).toMatch(
    /Connection Established.*ok$/s,
  );
});
