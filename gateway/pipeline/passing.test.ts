import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { askByProxy, BEARER, rawHead, withTokens } from "../../testkit/gateway.ts";
import { sendRaw } from "../../testkit/http.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { LOOPBACK, startRawUpstream, startUpstream } from "../../testkit/upstream.ts";

test("path, query, end-to-end headers and bodies pass byte for byte, and hop headers do not", async () => {
  const upstream = await startUpstream();
  const endToEnd =
    'X-MiXed: caf\xe9\r\nSet-Cookie: a=1\r\nX-Empty: \r\nSet-Cookie: b=2\r\nRetry-After: 7\r\nContent-Disposition: attachment; filename="\xc3\xa9.txt"\r\n';
  const replies: Record<string, string> = {
    "/headers": `HTTP/1.1 429 Slow Down\r\nContent-Length: 2\r\n${endToEnd}Connection: x-hop\r\nX-Hop: 1\r\nAlt-Svc: h3=":443"\r\npcx-request-id: forged\r\n\r\nno`,
    "/hints": "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "/trailers":
      "HTTP/1.1 200 OK\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 9\r\n\r\n",
    "/unchanged": "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
    "/head": "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nContent-Encoding: zstd\r\n\r\n",
  };
  const raw = await startRawUpstream((socket) =>
    socket.on("data", (head) => socket.write(replies[String(head).split(" ")[1] ?? ""] ?? "", "latin1")),
  );
  const pcx = await startPcx({
    connections: { api: { ...upstream.connection, auth: BEARER }, raw: { ...raw.connection, auth: BEARER } },
  });
  const exchange = (target: string, ...headers: string[]) =>
    sendRaw(pcx.gateway, rawHead(target, ...headers, "Connection: close")).closed;

  for (const target of ["/Items('a1')/x%2Fy?q=a+b&q=%7E", "/a//b/./%zz;c?", "/?&&a&=%&b=[1]|{}"]) {
    await pcx.ask(`/c/api${target}`);
    expect(upstream.seen.at(-1)?.url).toBe(target);
  }

  const sent = ["X-MiXed: caf\xe9", "X-Twice: 1", "X-Empty: ", "X-Twice: 2", "Cookie: a=1"];
  const hop = ["Connection: keep-alive, x-hop", "X-Hop: 1", "Keep-Alive: 1", "TE: trailers", "Proxy-Connection: close"];
  expect(await exchange("GET /c/api/", ...sent, ...hop)).toMatch(/^HTTP\/1.1 200/);
  expect(upstream.seen.at(-1)?.rawHeaders.slice(4, -4)).toEqual(sent.flatMap((line) => line.split(": ")));

  for (const size of [1, 1000, 300_000]) {
    for (const headers of [{}, { "transfer-encoding": "chunked" }, { upgrade: "h2c", connection: "upgrade" }]) {
      const body = randomBytes(size);
      expect((await pcx.ask("/c/api/", { method: "PATCH", body, headers })).bytes.equals(body)).toBe(true);
    }
  }
  expect((await pcx.ask("/c/api/", { body: "query", headers: { "content-length": 5 } })).text).toBe("query");

  const reply = await exchange("GET /c/raw/headers");
  expect(reply).toContain(`HTTP/1.1 429 Slow Down\r\n${endToEnd}pcx-request-id: `);
  expect(reply).not.toMatch(/hop|alt-svc|forged/i);
  expect(await exchange("GET /c/raw/hints")).toMatch(/^HTTP\/1.1 200 OK.*ok$/s);
  const trailed = await exchange("GET /c/raw/trailers");
  expect(trailed).toContain("ok\r\n0\r\nX-Sum: 9\r\n\r\n");
  expect(trailed).not.toContain("Trailer:");
  expect(await pcx.ask("/c/raw/unchanged")).toMatchObject({ status: 304, text: "" });
  expect(await pcx.ask("/c/raw/head", { method: "HEAD" })).toMatchObject({ headers: { "content-length": "9" } });

  const expecting = ["Expect: 100-continue", "Content-Length: 4", "Connection: close"];
  expect(await exchange("PUT /c/none/", ...expecting)).toMatch(/^HTTP\/1.1 403/);
  const invited = sendRaw(pcx.gateway, rawHead("PUT /c/api/", ...expecting));
  await once(invited.socket, "data");
  invited.socket.write("body");
  expect(await invited.closed).toMatch(/^HTTP\/1.1 100 Continue\r\n\r\nHTTP\/1.1 200.*body$/s);
  expect(upstream.seen.at(-1)?.headers).not.toHaveProperty("expect");
});

test("a redirect is handed back, and links below the base URL point at the gateway", async () => {
  const upstream = await startUpstream(async (request, response) =>
    response.writeHead(302, JSON.parse(await text(request))).end(),
  );
  const base = `${upstream.url}/v2`;
  const connections = {
    api: { ...upstream.connection, url: base, auth: { type: "query", name: "key", token: "the-upstream-key" } },
  };
  const pcx = await startPcx({ connections });
  const replyTo = async (given: object, path = "/c/api/a/b", headers = {}) =>
    (await pcx.ask(path, { method: "POST", body: JSON.stringify(given), headers })).headers;
  const here = `${pcx.gateway}/c/api`;

  const rewritten = {
    [`${base}/x%2Fy?q=a+b&r='#part`]: `${here}/x%2Fy?q=a+b&r='#part`,
    [`${base}/x?key=the-upstream-key&page=2`]: `${here}/x?page=2`,
    [`${base}/users{?since}`]: `${here}/users{?since}`,
    [base]: here,
    "/v2/x": `${here}/x`,
    "../c": `${here}/c`,
    "?page=2": `${here}/a/b?page=2`,
    "/login": `${upstream.url}/login`,
    [`${base}0/x`]: `${base}0/x`,
    [`${base}/../x`]: `${base}/../x`,
    "https://files.test/v2/x?key=the-upstream-key": "https://files.test/v2/x?key=****************",
  };
  for (const [location, expected] of Object.entries(rewritten)) {
    expect.soft((await replyTo({ location })).location).toBe(expected);
  }
  expect(upstream.seen).toHaveLength(Object.keys(rewritten).length);

  const link = (to: string) => `<${to}/x?page=2>; rel="next"; title="</v2/t>", <https://docs.test/>; rel="help"`;
  expect((await replyTo({ link: link(base) })).link).toBe(link(here));
  const unclosed = (to: string) => `<${to}/x>; title="\\" </v2/t>`;
  expect((await replyTo({ link: unclosed(base) })).link).toBe(unclosed(here));
  const byKey = { authorization: `Bearer ${TOKEN}@api` };
  expect((await replyTo({ link: link(base) }, "/a", byKey)).link).toBe(link(pcx.gateway));

  pcx.edit({ connections, publicUrl: "https://pcx.corp.test/egress/" });
  const behindBalancer = "https://pcx.corp.test/egress/c/api";
  await expect
    .poll(() => replyTo({ link: link(base), location: "/v2/x", "content-location": "/v2/y" }))
    .toMatchObject({
      link: link(behindBalancer),
      location: `${behindBalancer}/x`,
      "content-location": `${behindBalancer}/y`,
    });
});

test("headers that name what lies inside reach no upstream, unless its connection passes them", async () => {
  const upstream = await startUpstream();
  const config = {
    connections: { api: upstream.connection, geo: { ...upstream.connection, passHeaders: ["x-Forwarded-for"] } },
    callers: withTokens({ ci: { connections: ["*"], hosts: ["127.0.0.1:*"], private: LOOPBACK } }),
  };
  const pcx = await startPcx(config);
  const names = ["X-Forwarded-For", "X_Real_IP", "True-Client-IP", "Forwarded", "Via", "X-Envoy-External-Address"];
  names.push("X-Originating-IP", "X-Forwarded-Access-Token");
  const headers = { ...Object.fromEntries(names.map((name) => [name, "10.1.2.3"])), "X-Other": "10.1.2.3" };
  const passed = () => upstream.seen.at(-1).rawHeaders.filter((_, at, all) => all[at + 1] === "10.1.2.3");

  await pcx.ask("/c/api/", { headers });
  expect(passed()).toEqual(["X-Other"]);
  await askByProxy(pcx, `${upstream.url}/`, "ci", { headers });
  expect(passed()).toEqual(["X-Other"]);
  await pcx.ask("/c/geo/", { headers });
  expect(passed()).toEqual(["X-Forwarded-For", "X-Other"]);
  await expect(
    pcx.owner.connections.create({ name: "odd", url: upstream.url, passHeaders: ["Authorization"] }),
  ).rejects.toThrow("none of the headers that this can let through");
});
