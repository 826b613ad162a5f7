import { expect, test } from "vitest";
import { startFleet } from "../../testkit/fleet.ts";
import { connectMcp } from "../../testkit/mcp.ts";
import { runPcx, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { mcpNameOf, toolNamed } from "./tools.ts";

const PERSON = "person-token-0123456789abcdef";
const WAYS = [
  { sdk: "current", transport: "http" },
  { sdk: "current", transport: "stdio" },
  { sdk: "older", transport: "http" },
  { sdk: "older", transport: "stdio" },
] as const;

async function setUp() {
  const held = [];
  const upstream = await startUpstream((request, response) =>
    request.url === "/held" ? held.push(response) : response.end("ok"),
  );
  const config = {
    connections: { api: upstream.connection, other: upstream.connection },
    callers: {
      ci: { kind: "agent", token: TOKEN, tools: ["memory.put", "memory.get", "http.*"], connections: ["api"] },
      ada: { kind: "person", role: "admin", token: PERSON },
    },
  };
  return { config, held };
}

function post(admin, message, headers = {}) {
  return fetch(`${admin}/mcp`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${TOKEN}`,
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
      ...headers,
    },
    body: typeof message === "string" ? message : JSON.stringify({ jsonrpc: "2.0", ...message }),
  });
}

const toolError = (text) => ({ isError: true, content: [{ type: "text", text: expect.stringMatching(text) }] });

test("each official client lists, calls and cancels over each transport, and outlives a restart", async () => {
  const { config, held } = await setUp();
  const pcx = await startPcx(config);
  const clients = await Promise.all(WAYS.map((way) => connectMcp(pcx.admin, TOKEN, way)));

  for (const client of clients) {
    expect(await client.list()).toMatchObject([
      { name: "http_request", annotations: { readOnlyHint: false, openWorldHint: true } },
      { name: "memory_put", annotations: { readOnlyHint: false, openWorldHint: false } },
      { name: "memory_get", annotations: { readOnlyHint: true }, inputSchema: { required: ["key"] } },
    ]);
    await client.call("memory_put", { key: "plan", value: [1, 2] });
    const got = await client.call("memory_get", { key: "plan" });
    expect(JSON.stringify(got.structuredContent)).toContain('"value":[1,2]');
    expect(got.content).toEqual([{ type: "text", text: JSON.stringify(got.structuredContent) }]);

    expect(await client.call("http_request", { connection: "api", path: "/" })).toMatchObject({
      structuredContent: { status: 200, body: "ok" },
    });
    expect(await client.call("http_request", { connection: "other", path: "/" })).toMatchObject(
      toolError(/^denied: caller ci has no connection other/),
    );
    expect(await client.call("memory_delete", { key: "plan" })).toMatchObject(
      toolError(/^not_found: there is no tool/),
    );
    expect(await client.call("memory_get", { name: "plan" })).toMatchObject(
      toolError(/^invalid: .*the fields are: key/),
    );

    const leaving = new AbortController();
    const call = client.call("http_request", { connection: "api", path: "/held" }, leaving.signal);
    await expect.poll(() => held.length).toBe(1);
    leaving.abort();
    await expect(call).rejects.toThrow();
    await expect.poll(() => held[0].destroyed).toBe(true);
    held.pop();
  }

  await pcx.stop();
  expect(await clients[1].call("memory_get", { key: "plan" })).toMatchObject(toolError(/^unavailable: no pcx host/));
  await startPcx({ ...config, admin: new URL(pcx.admin).host }, { folder: pcx.folder });
  for (const client of clients) expect((await client.call("memory_get", { key: "plan" })).isError).toBeFalsy();
});

test("only a caller gets in, and `pcx mcp` takes no person's token", async () => {
  const pcx = await startPcx((await setUp()).config);
  const list = { id: 1, method: "tools/list" };
  expect((await post(pcx.admin, list)).status).toBe(200);
  expect((await post(pcx.admin, list, { authorization: "Bearer wrong" })).status).toBe(401);
  expect((await post(pcx.admin, list, { origin: "https://pages.example" })).status).toBe(403);
  for (const broken of ["{", "", "null", "[]", '{"method":"notifications/cancelled","params":null}'])
    expect((await post(pcx.admin, broken)).status, broken).toBe(400);

  const start = (env) => runPcx(["mcp"], { cwd: pcx.folder, env });
  expect(await Promise.all([start({}), start({ PCX_TOKEN: PERSON }), start({ PCX_TOKEN: TOKEN })])).toEqual([
    { code: 1, stdout: "", stderr: expect.stringContaining("never acts as the owner") },
    { code: 1, stdout: "", stderr: expect.stringContaining("ada, a person") },
    { code: 0, stdout: "", stderr: "" },
  ]);
});

test("an older client's cancellation ends its own call and no other, at whichever host it arrives", async () => {
  const [{ config, held }, fleet] = await Promise.all([setUp(), startFleet()]);
  const [first, second] = await Promise.all([fleet.host({ config }), fleet.host({ config }), fleet.gateway()]);
  const params = { name: "http_request", arguments: { connection: "api", path: "/held" } };
  const replies = [];
  for (const session of ["one", "two"]) {
    const reply = post(first.admin, { id: 7, method: "tools/call", params }, { "mcp-session-id": session });
    replies.push(reply.then((response) => response.text()));
    await expect.poll(() => held.length).toBe(replies.length);
  }
  await post(
    second.admin,
    { method: "notifications/cancelled", params: { requestId: 7 } },
    { "mcp-session-id": "one" },
  );
  await expect.poll(() => held[0].destroyed).toBe(true);
  held[1].end("still here");
  expect(await Promise.all(replies)).toEqual([
    expect.not.stringContaining("result"),
    expect.stringContaining("still here"),
  ]);
});

test("every tool has a name of its own, which every client accepts", async () => {
  const long = `${"m".repeat(64)}.${"t".repeat(63)}`;
  const names = ["a.b_c", "a.b-c", "a-b.c", `a.${"b".repeat(62)}`, `${long}1`, `${long}2`, `${long}_`, `${long}-`];
  for (const name of names) {
    expect(mcpNameOf(name)).toMatch(/^[a-z][\w-]{0,63}$/);
    expect(await toolNamed(mcpNameOf(name), async () => names.map((each) => ({ name: each })))).toBe(name);
  }
});
