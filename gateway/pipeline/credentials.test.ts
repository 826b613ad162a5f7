import { expect, test } from "vitest";
import { BEARER, basic, KEY, recordOf } from "../../testkit/gateway.ts";
import { ask } from "../../testkit/http.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const ODD_TOKEN = "odd/token=with@signs+0123456789";

async function startWithEveryKind() {
  const upstream = await startUpstream();
  const { connection } = upstream;
  const pcx = await startPcx({
    connections: {
      bearer: { ...connection, auth: BEARER, headers: { "X-Version": "2", "X-App": { secret: "app-secret" } } },
      basic: { ...connection, auth: { type: "basic", user: "ops", password: "pä:ss word" } },
      header: { ...connection, auth: { type: "header", name: "X-Own-Key", prefix: "Key ", token: KEY } },
      query: { ...connection, auth: { type: "query", name: "key", token: KEY } },
      plain: connection,
    },
    callers: { ci: { token: [TOKEN, ODD_TOKEN], connections: ["*"] } },
  });
  return { pcx, upstream, last: () => upstream.seen.at(-1) };
}

test("each kind of credential goes upstream once, in place of any that the caller sends", async () => {
  const { pcx, last } = await startWithEveryKind();

  await pcx.ask("/c/bearer/", { headers: { "x-api-key": "mine", "x-version": "1", x_app: "mine" } });
  expect(last()?.headers).toEqual({
    host: expect.any(String),
    connection: "keep-alive",
    via: "1.1 pcx",
    authorization: `Bearer ${KEY}`,
    "x-version": "2",
    "x-app": "app-secret",
  });

  await ask(pcx.gateway, "/c/basic/", { headers: { "x-api-key": TOKEN, authorization: "Bearer mine" } });
  expect(last()?.headers.authorization).toBe(basic("ops", "pä:ss word"));
  expect(last()?.rawHeaders).not.toContain("Bearer mine");

  await pcx.ask("/c/header/", { headers: { "x-own-key": "mine", X_Own_Key: "mine", connection: "x-own-key" } });
  expect(last()?.headers["x-own-key"]).toBe(`Key ${KEY}`);
  expect(last()?.rawHeaders).not.toContain("mine");

  const pair = `key=${encodeURIComponent(KEY)}`;
  const paged = await pcx.ask("/c/query/items?page=2&tag=a&tag=b");
  expect(last()?.url).toBe(`/items?page=2&tag=a&tag=b&${pair}`);
  await pcx.ask("/c/query/items?key=mine&a=1&KEY=mine&%6bey=mine");
  expect(last()?.url).toBe(`/items?a=1&${pair}`);

  expect(await recordOf(pcx, paged)).toMatchObject({ path: "/items?page=&tag=&tag=" });
  expect(JSON.stringify(await pcx.records()) + pcx.stderr()).not.toMatch(/sk-live|app-secret|ci-token/);
});

test("a token is taken wherever an SDK puts a key, and never goes upstream", async () => {
  const { pcx, upstream, last } = await startWithEveryKind();
  const places = (key: string): [string, Record<string, string>][] => [
    ["/c/plain/", { authorization: `Bearer ${key}` }],
    ["/c/plain/", { authorization: `token ${key}` }],
    ["/c/plain/", { authorization: `Token token="${key}"` }],
    ["/c/plain/", { authorization: `key=${key}` }],
    ["/c/plain/", { authorization: basic("anyone", key) }],
    ["/c/plain/", { authorization: basic(key, "") }],
    ["/c/plain/", { authorization: `AWS4-HMAC-SHA256 Credential=${key}/20261225/eu/s3/aws4_request, Signature=0` }],
    ["/c/plain/", { "x-api-key": key }],
    ["/c/header/", { "x-own-key": `Key ${key}` }],
    ["/c/plain/", { "x-own-key": basic(key, "") }],
    [`/c/query/?key=${encodeURIComponent(key)}`, {}],
    [`/c/plain/?a=${encodeURIComponent(key)}`, { "x-api-key": key, referer: `/?a=${encodeURIComponent(key)}` }],
  ];

  for (const [path, headers] of [...places(TOKEN), ...places(ODD_TOKEN)]) {
    const what = JSON.stringify([path, headers]);
    expect.soft((await ask(pcx.gateway, path, { headers })).status, what).toBe(200);
    expect.soft(JSON.stringify(last()), what).not.toMatch(/0123456789|Basic/);
  }

  const sent = upstream.seen.length;
  for (const [path, headers] of [...places(`${TOKEN}x`), ["/c/plain/", {}] as const]) {
    const isAws = headers.authorization?.startsWith("AWS4-");
    expect(await ask(pcx.gateway, path, { headers })).toMatchObject({
      status: 401,
      headers: {
        "content-type": `application/${isAws ? "xml" : "problem+json"}`,
        "www-authenticate": 'Basic realm="pcx"',
      },
      text: expect.stringContaining(isAws ? "<Code>unauthenticated<" : '"code":"unauthenticated"'),
    });
  }
  for (const path of [`/c/plain/bot${TOKEN}/send`, `/c/plain/%63${TOKEN.slice(1)}`]) {
    const answer = await pcx.ask(path);
    expect(answer).toMatchObject({ status: 400, body: { code: "invalid" } });
    expect(JSON.stringify(await recordOf(pcx, answer))).not.toContain(TOKEN.slice(1));
  }
  expect(upstream.seen).toHaveLength(sent);

  const named = { headers: { authorization: `Bearer ${TOKEN}@bearer` } };
  const sentAs = { "/v1/a?b=c": "/v1/a?b=c", "/healthz": "/healthz", "/c/bearer/a": "/a", "/c/basic/a": "/c/basic/a" };
  for (const [path, url] of Object.entries(sentAs)) {
    await pcx.ask(path, named);
    expect(last()).toMatchObject({ url, headers: { authorization: `Bearer ${KEY}` } });
  }
  expect((await pcx.ask("/a", { headers: { authorization: `Bearer ${TOKEN}@none` } })).status).toBe(403);
  expect((await pcx.ask("/a")).body).toMatchObject({ code: "invalid", detail: expect.stringContaining("/c/") });
});
