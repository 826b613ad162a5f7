import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { as, askByProxy, openTunnel, recordOf, tokenOf, withTokens } from "../../testkit/gateway.ts";
import { ask } from "../../testkit/http.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

test("a request passes only within its base URL and both allow lists, however it is dressed", async () => {
  const upstream = await startUpstream();
  const api = { ...upstream.connection, url: `${upstream.url}/v2` };
  const pcx = await startPcx({
    connections: { api: { ...api, allow: ["GET /**", "POST /repos/*/issues"] }, open: api },
    callers: withTokens({
      ci: { connections: ["*"] },
      narrow: { connections: [{ name: "a*", allow: ["* /repos/**"] }] },
    }),
    workspaces: { other: { callers: withTokens({ stranger: { connections: ["*"] } }) } },
  });

  const cases: [caller: string, method: string, path: string, status: number, rule: string][] = [
    ["ci", "GET", "/c/api/users", 200, "GET /**"],
    ["ci", "HEAD", "/c/api/users", 200, "GET /**"],
    ["ci", "POST", "/c/api/repos/a%2Fb/issues", 200, "POST /repos/*/issues"],
    ["ci", "POST", "/c/api/repos/a/b/issues", 403, "connection's allow"],
    ["ci", "POST", "/c/api/repos//issues", 403, "connection's allow"],
    ["ci", "DELETE", "/c/api/repos/a/issues", 403, "connection's allow"],
    ["narrow", "GET", "/c/api/repos/a", 200, "GET /**"],
    ["narrow", "GET", "/c/api/users", 403, "caller's allow"],
    ["narrow", "DELETE", "/c/api/repos/a", 403, "connection's allow"],
    ["narrow", "GET", "/c/open/repos/a", 403, "connections"],
    ["narrow", "GET", "/c/absent/repos/a", 403, "connections"],
    ["stranger", "GET", "/c/api/users", 403, "connections"],
  ];
  for (const [caller, method, path, status, rule] of cases) {
    const answer = await pcx.ask(path, { method, ...as(caller) });
    expect(answer.status, `${caller} ${method} ${path}`).toBe(status);
    if (status === 403 && caller !== "stranger") expect((await recordOf(pcx, answer)).rule).toBe(rule);
  }
  expect(upstream.seen).toHaveLength(4);

  for (const step of ["..", "%2e%2E", ".%2e", "%252e%252e", "..%2f", "..%5c", "..\\", "..;x", "%c0%ae%c0%ae"]) {
    expect(await pcx.ask(`/c/open/a/${step}/admin`), step).toMatchObject({ status: 403, body: { code: "denied" } });
  }
  expect(await pcx.ask("/c/api/repos/a#/issues", { method: "POST" })).toMatchObject({ status: 400 });

  const post = (query: string, headers = {}) => pcx.ask(`/c/api/repos/a/issues${query}`, { method: "POST", headers });
  for (const name of ["X-HTTP-Method-Override", "x-http-method", "X-Method-Override", "X_HTTP_METHOD_OVERRIDE"]) {
    expect((await post("", { [name]: "delete" })).status, name).toBe(403);
  }
  for (const query of ["?_method=DELETE", "?%5Fmethod=delete", "?a=1;_method=DELETE", "?.method=DELETE"]) {
    expect.soft((await post(query)).status, query).toBe(403);
  }
  expect.soft(upstream.seen).toHaveLength(4);

  expect((await post("?_method=GET&method=DELETE", { "X-HTTP-Method-Override": "GET" })).status).toBe(200);
  expect(upstream.seen.at(-1)?.headers["x-http-method-override"]).toBe("GET");
  for (const path of ["/a...b/..c/d..", "//elsewhere.test/a", "/@elsewhere.test", "/a?path=../.."]) {
    const routing = { "x-forwarded-host": "elsewhere.test", "x-original-url": "/admin", forwarded: "host=elsewhere" };
    await pcx.ask(`/c/open${path}`, { headers: { host: "elsewhere.test", ...routing } });
    expect(upstream.seen.at(-1)?.url).toBe(`/v2${path}`);
    expect(upstream.seen.at(-1)?.headers).toEqual({
      host: `127.0.0.1:${upstream.port}`,
      connection: "keep-alive",
      via: "1.1 pcx",
    });
  }
});

test("the forward proxy reaches a caller's hosts, less its denyHosts, and report mode only logs", async () => {
  const upstream = await startUpstream();
  const { port } = upstream;
  const names = ["queue.eu-1.cloud.example", "queue.a.b.cloud.example", "queue.x.cloud.example.evil.test", "bad.test"];
  const dns = await startDns(Object.fromEntries(names.map((name) => [name, ["127.0.0.1"]])));
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    callers: withTokens({
      ci: { hosts: [`queue.*.cloud.example:${port}`], private: LOOPBACK },
      web: { hosts: ["*"], private: LOOPBACK },
      wide: { hosts: ["*:*"], denyHosts: ["bad.test"], private: LOOPBACK },
      trial: { mode: "report", denyHosts: ["bad.test"], private: LOOPBACK },
      outsider: { mode: "report" },
    }),
  });

  const cases: [caller: string, host: string, status: number, verdict: string, rule?: string][] = [
    ["ci", "queue.eu-1.cloud.example", 200, "allowed", `hosts: queue.*.cloud.example:${port}`],
    ["ci", "QUEUE.eu-1.cloud.example.", 200, "allowed", `hosts: queue.*.cloud.example:${port}`],
    ["ci", "queue.a.b.cloud.example", 403, "denied", "hosts"],
    ["ci", "queue.x.cloud.example.evil.test", 403, "denied", "hosts"],
    ["web", "queue.eu-1.cloud.example", 403, "denied", "hosts"],
    ["wide", "queue.a.b.cloud.example", 200, "allowed", "hosts: *:*"],
    ["wide", "bad.test", 403, "denied", "denyHosts: bad.test"],
    ["wide", "BAD.test.", 403, "denied", "denyHosts: bad.test"],
    ["wide", "b%61d.test", 403, "denied", "denyHosts: bad.test"],
    ["wide", "bad.test..", 400, "invalid"],
    ["wide", "queue.eu-1.cloud.example@bad.test", 400, "invalid"],
    ["trial", "queue.a.b.cloud.example", 200, "reported", "hosts"],
    ["trial", "bad.test", 403, "denied", "denyHosts: bad.test"],
    ["outsider", "queue.a.b.cloud.example", 403, "denied", "address: loopback"],
  ];
  const replies = [];
  for (const [caller, host, status, verdict, rule] of cases) {
    const plain = await askByProxy(pcx, `http://${host}:${port}/a`, caller);
    const tunnel = await openTunnel(pcx, `${host}:${port}`, caller);
    tunnel.socket.end();
    expect.soft([plain.status, tunnel.status], `${caller} to ${host}`).toEqual([status, status]);
    replies.push(...[plain, tunnel].map((reply) => ({ reply, expected: { caller, verdict, rule } })));
  }
  for (const { reply, expected } of replies) {
    const { caller, verdict, rule } = await recordOf(pcx, reply);
    expect.soft({ caller, verdict, rule }).toEqual(expected);
  }
  expect.soft(upstream.seen).toHaveLength(4);
  expect(await pcx.records({ denied: true, caller: "trial", status: "200" })).toHaveLength(2);

  const url = `http://queue.eu-1.cloud.example:${port}/Items('a1')/x%2Fy?q=a+b&q=%7E`;
  await askByProxy(pcx, url, "ci", { headers: { authorization: "Bearer my-own", host: "bad.test" } });
  expect(upstream.seen.at(-1)).toMatchObject({
    url: "/Items('a1')/x%2Fy?q=a+b&q=%7E",
    headers: { authorization: "Bearer my-own", host: `queue.eu-1.cloud.example:${port}` },
  });
  expect(upstream.seen.at(-1)?.headers).not.toHaveProperty("proxy-authorization");

  expect(await ask(pcx.gateway, url, { headers: { authorization: `Bearer ${tokenOf("ci")}` } })).toMatchObject({
    status: 407,
    headers: { "proxy-authenticate": 'Basic realm="pcx"' },
    body: { code: "unauthenticated" },
  });
  expect((await openTunnel(pcx, `queue.eu-1.cloud.example:${port}`, "nobody")).status).toBe(407);
});
