import { expect, test } from "vitest";
import { makeCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { askByProxy, BEARER, openTunnel, recordOf, until, withTokens } from "../../testkit/gateway.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

test("an inside address is reached only under a private range of one's own, and pcx's listeners never", async () => {
  const upstream = await startUpstream();
  const { port } = upstream;
  const onIpv6 = await startUpstream(undefined, { host: "::1", port });
  const dns = await startDns({ "shop.test": ["127.0.0.1"], "mixed.test": ["127.0.0.1", "::1"] });
  const url = `http://shop.test:${port}`;
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      closed: { url },
      open: { url, private: LOOPBACK },
      mixed: { url: `http://mixed.test:${port}`, private: LOOPBACK },
    },
    callers: withTokens({
      ci: { connections: ["*"], hosts: ["*:*"] },
      insider: { connections: ["*"], hosts: ["*:*"], private: [...LOOPBACK, "::1/128"] },
      corp: { hosts: ["*"], private: ["10.20.0.0/16"] },
    }),
  });
  const spellings = ["[::1]", "[::0:1]", "[0:0:0:0:0:0:0:1]", "127.1", "2130706433", "0x7f.0.0.1", "LOCALHOST."];

  for (const host of spellings) {
    const answer = await askByProxy(pcx, `http://${host}:${port}/`);
    expect(await recordOf(pcx, answer), host).toMatchObject({ status: 403, rule: "address: loopback" });
    expect((await openTunnel(pcx, `${host}:${port}`)).status, host).toBe(403);
  }
  expect(await pcx.ask("/c/closed/")).toMatchObject({
    status: 403,
    headers: { "proxy-status": "pcx; error=destination_ip_prohibited" },
    body: {
      code: "denied",
      detail:
        "denied: url shop.test resolves to 127.0.0.1, which is not reached from here (private, loopback, link-local or reserved)",
    },
  });
  expect(await recordOf(pcx, await pcx.ask("/c/mixed/"))).toMatchObject({ status: 403, address: "::1" });
  expect([...upstream.sockets, ...onIpv6.sockets]).toHaveLength(0);
  for (const host of spellings) expect((await askByProxy(pcx, `http://${host}:${port}/`, "insider")).status).toBe(200);

  // Each refusal follows a request that has left a socket to the same origin in a pool.
  const sockets = upstream.sockets.length;
  for (let round = 0; round < 2; round++) {
    expect((await pcx.ask("/c/open/")).status).toBe(200);
    expect((await askByProxy(pcx, url, "insider")).status).toBe(200);
    expect((await pcx.ask("/c/closed/")).status).toBe(403);
    expect((await askByProxy(pcx, url)).status).toBe(403);
  }
  expect(upstream.sockets).toHaveLength(sockets + 2);

  for (const listener of [pcx.gateway, pcx.admin]) {
    const answer = await askByProxy(pcx, `${listener}/healthz`, "insider");
    expect(await recordOf(pcx, answer)).toMatchObject({ status: 403, rule: "address: own-listener" });
    expect((await openTunnel(pcx, `shop.test:${new URL(listener).port}`, "insider")).status).toBe(403);
  }

  // `explain` only classifies: it makes no connection.
  expect(await pcx.owner.explain({ url: "http://10.20.3.4/", caller: "corp" })).toMatchObject({ verdict: "allowed" });
  expect(await pcx.owner.explain({ url: "http://10.21.0.1/", caller: "corp" })).toMatchObject({ verdict: "denied" });
  await expect(pcx.owner.connections.create({ name: "x", url, private: ["10.20.0.0/40"] })).rejects.toThrow(
    "10.20.0.0/40",
  );
});

test("TLS verifies the connection's name under its own authority, and new sockets follow DNS", async () => {
  const tls = makeCertificate(["shop.test"]);
  const secure = await startUpstream(undefined, { tls });
  const before = await startUpstream((_, response) => response.setHeader("connection", "close").end("before"));
  await startUpstream((_, response) => response.end("after"), { host: "127.0.0.2", port: before.port });
  const here = ["127.0.0.1"];
  const dns = await startDns({ "shop.test": here, "other.test": here, "moving.test": here }, { ttl: 1 });
  const at = (host: string) => ({ url: `https://${host}:${secure.port}`, private: LOOPBACK, auth: BEARER });
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      trusted: { ...at("shop.test"), tls: { ca: tls.ca } },
      untrusted: at("shop.test"),
      misnamed: { ...at("other.test"), tls: { ca: tls.ca } },
      address: { ...at("127.0.0.1"), tls: { ca: tls.ca } },
      moving: { url: `http://moving.test:${before.port}`, private: ["127.0.0.0/30"] },
    },
  });

  expect((await pcx.ask("/c/trusted/", { headers: { host: "other.test" } })).text).toBe("ok");
  for (const name of ["untrusted", "misnamed", "address"]) {
    const answer = await pcx.ask(`/c/${name}/`, { headers: { host: "shop.test" } });
    expect(answer, name).toMatchObject({ status: 502, body: { code: "tls_failed" } });
  }
  expect(secure.seen).toHaveLength(1);

  expect((await pcx.ask("/c/moving/")).text).toBe("before");
  dns.set("moving.test", "fail");
  const asked = dns.queries.length;
  await until(async () => (await pcx.ask("/c/moving/")) && dns.queries.length > asked);
  dns.set("moving.test", ["127.0.0.2"]);
  await expect.poll(async () => (await pcx.ask("/c/moving/")).text).toBe("after");
});
