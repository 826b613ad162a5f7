import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { clientOf, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const KEY = "sk-live-0123456789";
const auth = { type: "bearer", token: KEY };
const refusalOf = (host) =>
  `denied: url ${host} resolves to 127.0.0.1, which is not reached from here (private, loopback, link-local or reserved)`;

function requester(pcx, token = TOKEN) {
  return (input, options) => clientOf(pcx, token).tools.call("http.request", input, options);
}

test("every kind of body goes out with the connection's key, and comes back as what it is", async () => {
  const upstream = await startUpstream(async (request, response) => {
    const body = await buffer(request);
    if (request.url.includes("gzip"))
      response.writeHead(200, { "content-type": "application/json", "content-encoding": "gzip" }).end(gzipSync("[1]"));
    else if (request.url.includes("big")) response.end(Buffer.alloc(16 * 1024 * 1024 + 1));
    else if (request.url.includes("missing")) response.writeHead(404).end(`no ${request.headers.authorization}`);
    else if (request.url.includes("cut")) request.socket.destroy();
    else response.writeHead(200, { "content-type": request.headers["content-type"] ?? "text/plain" }).end(body);
  });
  const pcx = await startPcx({
    connections: { api: { ...upstream.connection, url: `${upstream.url}/v1`, auth } },
    callers: { ci: { token: TOKEN, connections: ["api"], tools: ["http.request"] } },
  });
  const post = (input) => requester(pcx)({ connection: "api", method: "post", path: "/echo", ...input });

  expect(await post({ body: { a: [1, "é"] } })).toMatchObject({ status: 200, body: { a: [1, "é"] } });
  expect(await post({ body: "plain é" })).toMatchObject({
    body: "plain é",
    headers: { "content-type": "text/plain; charset=utf-8" },
  });
  const labelled = (hex, charset) =>
    post({ bytes: Buffer.from(hex, "hex").toString("base64"), headers: { "content-type": `text/csv; ${charset}` } });
  for (const [hex, charset, text] of [
    ["928096", "charset=windows-1252", "’€–"],
    ["928096", 'charset="ISO-8859-1"', "’€–"],
    ["a4", "charset=iso-8859-15", "€"],
    ["93fa967b", "charset=Shift_JIS", "日本"],
    ["8c63", "charset=euc-kr", "똠"],
    ["efbbbfc3a9", "header=present", "é"],
  ])
    expect((await labelled(hex, charset)).body, charset).toBe(text);
  expect(await labelled("928096", "charset=utf-8")).toMatchObject({ bytes: "koCW" });
  expect(await post({ form: { tag: ["a b", "c&d"], n: 1 } })).toMatchObject({ body: "tag=a%20b&tag=c%26d&n=1" });
  const bytes = Buffer.alloc(16 * 1024 * 1024, 255).toString("base64");
  expect((await post({ bytes })).bytes === bytes).toBe(true);
  expect((await post({ path: "/gzip" })).body).toEqual([1]);

  await post({
    path: "/a b/x%2Fy?z=1",
    query: { q: "x&y=#" },
    headers: { Authorization: "Bearer mine", "X-Trace": "1" },
  });
  expect(upstream.seen.at(-1)).toMatchObject({
    url: "/v1/a%20b/x%2Fy?z=1&q=x%26y%3D%23",
    headers: { authorization: `Bearer ${KEY}`, "x-trace": "1" },
  });

  const masked = `no Bearer ${"*".repeat(KEY.length)}`;
  await expect(post({ path: "/missing" })).rejects.toMatchObject({
    code: "upstream_failed",
    message: expect.stringContaining(masked),
  });
  expect(await post({ path: "/missing", accept: [404] })).toMatchObject({ status: 404, body: masked });
  await expect(post({ path: "/big" })).rejects.toMatchObject({ code: "too_large" });
  await expect(post({ path: "/cut" })).rejects.toMatchObject({ code: "outcome_unknown" });
  expect(upstream.seen.filter(({ url }) => url.includes("cut"))).toHaveLength(1);

  const sent = upstream.seen.length;
  await expect(post({ headers: { "X-A": "1\r\nX-B: 2" } })).rejects.toThrow('"headers.X-A"');
  await expect(post({ path: "@evil.test/" })).rejects.toThrow('"path"');
  await expect(post({ method: "CONNECT" })).rejects.toThrow('"method"');
  await expect(post({ path: "/%2e%2e/admin" })).rejects.toMatchObject({ code: "denied" });
  expect(upstream.seen).toHaveLength(sent);
});

test("a request is held to its sender's rights and to the guard, and a refusal is in the error and both logs", async () => {
  const upstream = await startUpstream();
  const other = `${TOKEN}-other`;
  const hosts = [`*.test:${upstream.port}`];
  const config = {
    dns: { servers: [(await startDns({ "shop.test": ["127.0.0.1"] })).address] },
    connections: { api: upstream.connection },
    callers: {
      ci: { token: TOKEN, tools: ["http.*"], hosts },
      trusted: {
        token: other,
        tools: ["http.*"],
        hosts,
        private: LOOPBACK,
        connections: [{ name: "api", allow: ["GET /**"] }],
      },
    },
  };
  const pcx = await startPcx(config);
  const url = `http://shop.test:${upstream.port}/`;

  await expect(requester(pcx)({ url })).rejects.toMatchObject({ code: "denied", message: refusalOf("shop.test") });
  await expect(requester(pcx)({ connection: "api" })).rejects.toThrow("has no connection api");
  await expect(requester(pcx, other)({ url: upstream.url })).rejects.toThrow("is not among the hosts");
  await expect(requester(pcx, other)({ connection: "api", method: "DELETE" })).rejects.toThrow("matches no rule");
  expect(upstream.sockets).toHaveLength(0);
  expect(await requester(pcx, other)({ url })).toMatchObject({ status: 200, body: "ok" });
  expect(await requester(pcx, other)({ connection: "api" })).toMatchObject({ status: 200 });

  await expect.poll(() => pcx.records({ denied: true })).toHaveLength(4);
  expect((await pcx.records({ denied: true }))[0]).toMatchObject({
    caller: "ci",
    module: "http",
    address: "127.0.0.1",
  });
  await expect.poll(async () => (await pcx.cli(["logs", "--module", "http"])).stdout).toContain(refusalOf("shop.test"));

  pcx.edit({ ...config, modules: { http: { grants: { network: ["shop.test:*"] } } } });
  await expect
    .poll(() => requester(pcx, other)({ connection: "api" }).catch(({ message }) => message))
    .toContain("network grant");
  expect(await requester(pcx, other)({ url })).toMatchObject({ status: 200 });
});

test("each redirect is guarded, and only one below the connection's URL gets its key", async () => {
  const elsewhere = await startUpstream();
  const inside = await startUpstream(undefined, { host: "127.0.0.2" });
  const api = await startUpstream((request, response) => {
    const to = new URL(request.url, api.url).searchParams.get("to");
    if (request.url === "/v1/loop") response.writeHead(302, { location: "/v1/loop" });
    else if (to) response.writeHead(request.method === "POST" ? 303 : 307, { location: to });
    response.end("here");
  });
  const pcx = await startPcx({
    connections: { api: { ...api.connection, url: `${api.url}/v1`, auth } },
    callers: { ci: { token: TOKEN, connections: ["api"], tools: ["*"], hosts: ["*:*"], private: LOOPBACK } },
  });
  const follow = (to, more) =>
    requester(pcx)({
      connection: "api",
      path: "/go",
      query: { to },
      redirects: 3,
      headers: { cookie: "mine" },
      ...more,
    });

  expect(await follow("/v1/next", { redirects: 0 })).toMatchObject({ status: 307, headers: { location: "/next" } });
  expect(await follow("/v1/next", { method: "POST", body: {} })).toMatchObject({ status: 200 });
  expect(api.seen.at(-1)).toMatchObject({
    method: "GET",
    url: "/v1/next",
    headers: { authorization: `Bearer ${KEY}`, cookie: "mine" },
  });

  await follow("/outside-the-base");
  expect(await follow(elsewhere.url)).toMatchObject({ body: "ok" });
  expect(api.seen.at(-2).url).toBe("/outside-the-base");
  for (const { rawHeaders } of [api.seen.at(-2), ...elsewhere.seen])
    expect(rawHeaders.join()).not.toMatch(/authorization|cookie/i);

  await expect(follow(inside.url)).rejects.toThrow("resolves to 127.0.0.2");
  expect(inside.sockets).toHaveLength(0);
  await expect(follow(`${pcx.admin}/healthz`)).rejects.toMatchObject({ code: "denied" });
  await expect(requester(pcx)({ connection: "api", path: "/loop", redirects: 3 })).rejects.toThrow(
    "still redirects after 3",
  );
});

test("a deadline, a caller who leaves and a revoked token each free the upstream", async () => {
  const upstream = await startUpstream(() => {});
  const pcx = await startPcx({
    connections: { api: upstream.connection },
    callers: { ci: { token: TOKEN, connections: ["api"], tools: ["*"] } },
  });
  const reached = (count) => expect.poll(() => upstream.seen).toHaveLength(count);
  const freed = () => expect.poll(() => upstream.sockets.every(({ closed }) => closed)).toBe(true);

  const leaving = new AbortController();
  const headers = { authorization: `Bearer ${TOKEN}` };
  fetch(`${pcx.admin}/api/v1/tools/http.request`, {
    method: "POST",
    headers,
    body: '{"connection":"api"}',
    signal: leaving.signal,
  }).catch(() => {});
  await reached(1);
  leaving.abort();
  await freed();

  await expect(requester(pcx)({ connection: "api" }, { timeout: "1s" })).rejects.toMatchObject({ code: "timeout" });
  await reached(2);
  await freed();

  const open = requester(pcx)({ connection: "api" }).catch((error) => error);
  await reached(3);
  await pcx.owner.tokens.revoke((await pcx.owner.tokens.list())[0].id);
  expect(await open).toMatchObject({ code: "denied", message: expect.stringContaining("revoked") });
  await freed();
});
