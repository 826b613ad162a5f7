/** Numbers that a double cannot hold, through each path that JSON takes. Test-side JSON is text, so it rounds nothing. */
import { spawn } from "node:child_process";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { Decimal } from "../client/index.ts";
import { ConfigFile } from "../config-file/config-file.ts";
import { resultsOf, startAgents } from "../testkit/agents.ts";
import { ask } from "../testkit/http.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { moduleWith } from "../testkit/modules.ts";
import { PCX, startPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";
import { runToEnd, whenRunIs } from "../testkit/workflows.ts";

const ID = "7615917337495251239";
const TEXT = `{"id":${ID},"wei":-123456789012345678901234,"rate":0.1234567890123456789}`;
const VALUE = { id: BigInt(ID), wei: -123456789012345678901234n, rate: new Decimal("0.1234567890123456789") };
const SCHEMA = '{"type":"object","properties":{"id":{"type":"integer","maximum":18446744073709551615}}}';

/** Its tool answers with the text of its arguments, and with numbers of its own. */
const MCP_SERVER = `require("node:readline").createInterface(process.stdin).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = {
    initialize: '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}',
    "tools/list": '{"tools":[{"name":"get","inputSchema":${SCHEMA}}]}',
    "tools/call": '{"content":[{"type":"text","text":' + JSON.stringify(line) + '}],"structuredContent":${TEXT}}',
  }[method];
  if (result) console.log('{"jsonrpc":"2.0","id":' + id + ',"result":' + result + "}");
});`;

const ORDER = `name: order
inputs: { id: { type: integer, enum: [${ID}], default: ${ID} } }
on: { webhook: github, if: "trigger.body.rate > 0.12", with: { id: "\${{ trigger.body.id }}" } }
steps:
  first: { tool: http.request, with: { connection: api, path: /latest } }
  pause: { signal: go, needs: first }
  next:
    tool: http.request
    with:
      connection: api
      method: POST
      path: /orders/\${{ steps.first.output.body.id }}/\${{ steps.pause.output.payload.rate }}
      query: { zip: 08989, version: 3.10, after: "\${{ inputs.id + 1 }}" }
      body: ["\${{ steps.first.output.body }}", ${TEXT}]
outputs: { order: "\${{ steps.first.output.body }}" }`;

const pcx = forThisFile(async () => {
  const received: string[] = [];
  const upstream = await startUpstream(async (request, response) => {
    received.push(`${request.url} ${await text(request)}`);
    const header = Buffer.from("928096", "hex").toString("latin1");
    response.writeHead(200, { "content-type": "application/json", "x-name": header }).end(Buffer.from(TEXT));
  });
  const relay = `async (ctx, value) => (ctx.log("saw", value), await ctx.host.call("memory.put", { key: "a", value }), ctx.host.call("memory.get", { key: "a" }))`;
  const config = {
    connections: { api: upstream.connection },
    callers: { ci: { token: TOKEN, connections: ["api"], tools: ["*"] } },
    modules: {
      server: { command: "node", args: ["-e", MCP_SERVER] },
      mine: {
        path: moduleWith('uses: ["post-cortex.memory"], grants: { memory: true }', { Relay: ["write", relay] }),
        grants: { memory: true },
      },
    },
    agents: { clerk: { model: "script/obedient", tools: ["http.request"], connections: ["api"] } },
  };
  return { ...(await startAgents(config)), received };
});

const REQUEST = `{"connection":"api","method":"POST","path":"/","body":${TEXT}}`;
const post = async (path, body, headers = {}) => {
  const own = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
  return (await ask(pcx.admin, path, { method: "POST", headers: { ...own, ...headers }, body })).text;
};

test("the HTTP API, and http.request's body, query, form and reply", async () => {
  expect(await post("/api/v1/tools/http.request", REQUEST)).toContain(`"body":${TEXT}`);
  expect(pcx.received.at(-1)).toBe(`/ ${TEXT}`);
  const input = { connection: "api", method: "POST", path: "/", query: VALUE, form: VALUE };
  // A header's bytes are read one by one, as `fetch` reads them.
  expect(await pcx.owner.tools.call("http.request", input)).toMatchObject({
    body: VALUE,
    headers: { "x-name": "\x92\x80\x96" },
  });
  const pairs = `id=${ID}&wei=${VALUE.wei}&rate=${VALUE.rate}`;
  expect(pcx.received.at(-1)).toBe(`/?${pairs} ${pairs}`);
});

test("the typed client, the command line and memory", async () => {
  await pcx.owner.tools.call("memory.put", { key: "client", value: VALUE });
  expect((await pcx.owner.tools.call("memory.get", { key: "client" })).value).toStrictEqual(VALUE);
  expect((await pcx.cli(["call", "http.request", REQUEST])).stdout).toContain(`"rate": ${VALUE.rate}\n`);
  expect(pcx.received.at(-1)).toBe(`/ ${TEXT}`);
  expect((await pcx.cli(["call", "memory.get", '{"key":"client"}', "--json"])).stdout).toContain(TEXT);
});

test("a sandboxed module, its own calls and its log", async () => {
  expect((await pcx.owner.tools.call("mine.relay", VALUE)).value).toStrictEqual(VALUE);
  const logged = async () => (await pcx.records({ module: "mine" })).find(({ message }) => message === "saw")?.fields;
  await expect.poll(logged).toStrictEqual(VALUE);
});

test("an agent's tool call, and what its model is told", async () => {
  const [told] = await resultsOf(pcx.owner, "clerk", [["http_request", REQUEST]]);
  expect(pcx.received.at(-1)).toBe(`/ ${TEXT}`);
  expect(told).toContain(TEXT);
});

const message = (method, params) => `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`;

const MODERN = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`;
const ACCEPT = { accept: "application/json, text/event-stream" };

async function overStdio() {
  const child = spawn(process.execPath, [PCX, "mcp"], { env: { PCX_URL: pcx.admin, PCX_TOKEN: TOKEN } });
  onTestFinished(async () => {
    child.stdin.end();
    expect(await once(child, "exit")).toEqual([0, null]);
  });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const send = async (method, params) => {
    child.stdin.write(`${message(method, `{${params ?? ""}}`)}\n`);
    return (await lines.next()).value;
  };
  await send("initialize", '"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"a","version":"1"}');
  return send;
}

test.each([
  ["/mcp", () => (method, params) => post("/mcp", message(method, `{${params ?? ""}}`), ACCEPT)],
  [
    "/mcp, in the 2026 revision",
    () => (method, params) =>
      post("/mcp", message(method, `{${params ? `${params},` : ""}${MODERN}}`), {
        ...ACCEPT,
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": method,
        ...(params && { "mcp-name": JSON.parse(`{${params}}`).name }),
      }),
  ],
  ["pcx mcp", overStdio],
])("%s, to a tool of pcx's and to a wrapped server", async (_, connect) => {
  const send = await connect();
  expect(await send("tools/call", `"name":"http_request","arguments":${REQUEST}`)).toContain(`"body":${TEXT}`);
  expect(pcx.received.at(-1)).toBe(`/ ${TEXT}`);

  // Long enough that a reply which was cut into chunks would show it.
  const ids = `[${Array(20_000).fill(ID)}]`;
  await send("tools/call", `"name":"memory_put","arguments":{"key":"ids","value":${ids}}`);
  expect((await send("tools/call", '"name":"memory_get","arguments":{"key":"ids"}')).includes(`"value":${ids}`)).toBe(
    true,
  );

  const reply = await send("tools/call", `"name":"server_get","arguments":${TEXT}`);
  expect(reply).toContain(`"structuredContent":${TEXT}`);
  expect(reply).toContain(JSON.stringify(`"arguments":${TEXT}`).slice(1, -1));
  expect(await send("tools/list")).toContain('"maximum":18446744073709551615');
});

test("an MCP server's arguments and variables in pcx.yaml are as they were typed", () => {
  const file = join(scratchFolder(), "pcx.yaml");
  writeFileSync(
    file,
    `modules: { a: { command: node, args: [3.10, ${ID}], env: { ZIP: 08989 }, limits: { processes: 032 } } }`,
  );
  expect(new ConfigFile(file).manifest().modules.a).toMatchObject({
    args: ["3.10", ID],
    env: { ZIP: "08989" },
    limits: { processes: 32 },
  });
});

// Last, since it restarts pcx.
test("a webhook, a workflow's YAML, expressions and signal, and its journal across a restart", async () => {
  await pcx.owner.approvals.approve((await pcx.owner.workflows.add({ source: ORDER })).approval);
  const { secret, path } = await pcx.owner.workflows.setWebhookSecret("order");
  const signature = `sha256=${createHmac("sha256", secret).update(TEXT).digest("hex")}`;
  const { run } = JSON.parse(await post(path, TEXT, { "x-hub-signature-256": signature }));
  await whenRunIs(pcx.owner, run, "waiting");
  await expect(runToEnd(pcx.owner, "order", { id: VALUE.id + 1n })).rejects.toThrow(`must be one of: ${ID}`);

  await pcx.stop();
  const { owner, cli } = await startPcx(pcx.config, { folder: pcx.folder });
  await owner.runs.signal(run, { signal: "go", payload: VALUE });
  expect(await owner.runs.wait(run)).toMatchObject({
    status: "succeeded",
    trigger: { body: VALUE },
    outputs: { order: VALUE },
  });
  expect(pcx.received.at(-1)).toBe(
    `/orders/${ID}/${VALUE.rate}?zip=08989&version=3.10&after=7615917337495251240 [${TEXT},${TEXT}]`,
  );
  expect((await cli(["runs", "show", run])).stdout).toContain(`"id": ${ID}`);
});
