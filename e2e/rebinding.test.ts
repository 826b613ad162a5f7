import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect } from "vitest";
import { makeCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { testInNamespace } from "../testkit/namespaces.ts";
import { needs } from "../testkit/needs.ts";
import { jsonLines, launch, startPcx, TOKEN } from "../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";

// These addresses exist only on the loopback interface of each test's own namespace.
const PUBLIC = "11.0.0.1";
const NAT64_PUBLIC = "64:ff9b::b00:1";
const NAT64_PRIVATE = "64:ff9b::a00:1";

const refusal = (host, address) =>
  `denied: url ${host} resolves to ${address}, which is not reached from here (private, loopback, link-local or reserved)`;

/** It closes every connection, so that each request needs a lookup and a dial of its own. */
const startSite = (text, at) =>
  startUpstream((_, response) => response.writeHead(200, { Connection: "close" }).end(text), at);

/** Public for one lookup and loopback for the next, so that a check and a dial that each asked would disagree. */
function turncoat() {
  let lookups = 0;
  return {
    get A() {
      return [lookups++ % 2 === 0 ? PUBLIC : "127.0.0.1"];
    },
    AAAA: [],
  };
}

beforeEach(() => needs("curl", "openssl"));

testInNamespace(
  "a name that turns to loopback is never reached, and its refusal outlives kill -9",
  [PUBLIC],
  async () => {
    const outside = await startSite("outside", { host: PUBLIC, port: 80 });
    const inside = await startSite("inside", { host: "127.0.0.1", port: 80 });
    const dns = await startDns({ "shop.test": turncoat() }, { ttl: 0 });
    const config = {
      dns: { servers: [dns.address] },
      connections: { shop: { url: "http://shop.test" }, trusted: { url: "http://shop.test", private: LOOPBACK } },
    };
    const pcx = await startPcx(config);
    const detail = refusal("shop.test", "127.0.0.1");

    const refused = [];
    for (let turn = 0; turn < 3; turn++) {
      expect(await pcx.ask("/c/shop/")).toMatchObject({ status: 200, text: "outside" });
      const reply = await pcx.ask("/c/shop/");
      expect(reply).toMatchObject({ status: 403, body: { code: "denied", detail } });
      refused.push({ requestId: reply.headers["pcx-request-id"], caller: "ci", address: "127.0.0.1", detail });
    }
    await pcx.stop("SIGKILL");
    expect([outside.sockets.length, inside.sockets.length]).toEqual([3, 0]);

    const restarted = await startPcx(config, { folder: pcx.folder });
    expect(jsonLines((await restarted.cli(["logs", "--denied", "--json"])).stdout)).toMatchObject(refused);
    expect((await restarted.cli(["logs", "--denied"])).stdout).toContain(detail);

    expect(await restarted.ask("/c/trusted/")).toMatchObject({ text: "outside" });
    expect(await restarted.ask("/c/trusted/")).toMatchObject({ text: "inside" });
  },
);

testInNamespace(
  "the forward proxy reaches a public host, but not once it has turned to loopback",
  [PUBLIC],
  async () => {
    const tls = makeCertificate(["shop.test"]);
    await startSite("plain", { host: PUBLIC, port: 80 });
    await startSite("tunnelled", { host: PUBLIC, port: 443, tls });
    const inside = [await startSite("inside", { port: 80 }), await startSite("inside", { port: 443, tls })];
    const dns = await startDns({ "shop.test": turncoat() }, { ttl: 0 });
    const pcx = await startPcx({
      dns: { servers: [dns.address] },
      callers: { ci: { token: TOKEN, hosts: ["shop.test"] } },
    });
    writeFileSync(join(pcx.folder, "ca.pem"), tls.ca);
    const proxy = ["--proxy", pcx.gateway, "--proxy-user", `ci:${TOKEN}`];
    const curl = (url) => launch("curl", ["-sS", "--cacert", "ca.pem", ...proxy, url], { cwd: pcx.folder }).exited;
    const detail = refusal("shop.test", "127.0.0.1");

    expect(await curl("http://shop.test/")).toMatchObject({ stdout: "plain" });
    expect(JSON.parse((await curl("http://shop.test/")).stdout)).toMatchObject({ code: "denied", detail });
    expect(await curl("https://shop.test/")).toMatchObject({ stdout: "tunnelled" });
    expect(await curl("https://shop.test/")).toMatchObject({ stdout: "", stderr: expect.stringContaining("403") });

    expect(inside.flatMap(({ sockets }) => sockets)).toEqual([]);
    await expect
      .poll(() => pcx.records({ denied: true }))
      .toMatchObject([
        { method: "GET", detail },
        { method: "CONNECT", detail },
      ]);
  },
);

testInNamespace("NAT64 leads to a public site, and not to a private one", [NAT64_PUBLIC, NAT64_PRIVATE], async () => {
  await startSite("outside", { host: NAT64_PUBLIC, port: 80 });
  const inside = await startSite("inside", { host: NAT64_PRIVATE, port: 80 });
  const dns = await startDns({ "shop.test": [NAT64_PUBLIC], "wiki.test": [NAT64_PRIVATE] });
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      shop: { url: "http://shop.test" },
      wiki: { url: "http://wiki.test" },
      trusted: { url: "http://wiki.test", private: [NAT64_PRIVATE] },
    },
  });

  expect(await pcx.ask("/c/shop/")).toMatchObject({ status: 200, text: "outside" });
  expect(await pcx.ask("/c/wiki/")).toMatchObject({
    status: 403,
    body: { detail: refusal("wiki.test", NAT64_PRIVATE) },
  });
  expect(inside.sockets).toEqual([]);
  expect(await pcx.ask("/c/trusted/")).toMatchObject({ status: 200, text: "inside" });
});
