import { createHmac } from "node:crypto";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { metricAt, startFleet } from "../testkit/fleet.ts";
import { connectMcp, testServer } from "../testkit/mcp.ts";
import { moduleWith } from "../testkit/modules.ts";
import { needs } from "../testkit/needs.ts";
import { askAsCi, startPcx, TOKEN } from "../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";
import { install, request } from "../testkit/workflows.ts";

const CALLERS_SPAN = "00f067aa0ba902b7";
const KEY = "sk-of-the-api-0123456789";
const GET = { connection: "api", path: "/" };
const CHAT = { model: "llm/small", messages: [{ role: "user", content: "hi" }] };
const ANSWER = { choices: [{ index: 0, message: { role: "assistant", content: "hello" }, finish_reason: "stop" }] };

const traceNumber = (number) => String(number).padStart(32, "a");
const headersOf = (number) => ({ traceparent: `00-${traceNumber(number)}-${CALLERS_SPAN}-01`, tracestate: "shop=7" });
const post = (origin, path, body, headers) =>
  askAsCi(origin, path, { method: "POST", headers, body: JSON.stringify(body) });

async function setUp() {
  const upstream = await startUpstream((_, response) =>
    response.setHeader("content-type", "application/json").end(JSON.stringify(ANSWER)),
  );
  const spans = [];
  const statuses = [];
  const collector = await startUpstream(async (posted, response) => {
    const [{ resource, scopeSpans }] = (await json(posted)).resourceSpans;
    const status = statuses.shift() ?? 200;
    if (status === 200) spans.push(...scopeSpans[0].spans.map((span) => ({ ...span, resource })));
    response.writeHead(status).end("{}");
  });
  const all = ["*"];
  const config = {
    connections: {
      api: { ...upstream.connection, auth: { type: "query", name: "key", token: KEY } },
      llm: { ...upstream.connection, provider: "openai", auth: { token: KEY } },
      otel: { ...collector.connection, auth: { type: "bearer", token: "key-of-the-collector" } },
      guarded: { url: collector.url },
    },
    callers: {
      ci: {
        token: TOKEN,
        connections: all,
        tools: all,
        workflows: all,
        agents: all,
        hosts: [`127.0.0.1:${upstream.port}`],
        private: LOOPBACK,
      },
    },
  };
  /** The names of the spans from the one that the upstream was told of, up to the caller's. */
  const lineage = (traceparent) => {
    const [, traceId, spanId] = traceparent.split("-");
    if (spanId === CALLERS_SPAN) return [];
    const span = spans.find((each) => each.traceId === traceId && each.spanId === spanId);
    if (!span) return ["missing"];
    return [span.name, ...(span.parentSpanId ? lineage(`00-${traceId}-${span.parentSpanId}`) : ["root"])];
  };
  return { upstream, collector, spans, statuses, config, lineage, last: () => upstream.seen.at(-1).headers };
}

test("every way in carries the caller's trace upstream: as it came, or through pcx's own spans", async () => {
  needs("network namespaces");
  const { upstream, collector, spans, config, lineage, last } = await setUp();
  const relay = moduleWith('uses: ["post-cortex.http"], connections: ["api"]', {
    Nested: ["external", '(ctx, input) => ctx.host.call("http.request", input)'],
    Direct: [
      "external",
      'async (ctx) => ({ ok: (await fetch(process.env.PCX_GATEWAY + "/c/api/", { headers: ctx.traceHeaders })).ok })',
    ],
  });
  const modules = {
    relay: {
      path: relay,
      connections: ["api"],
      private: LOOPBACK,
      grants: { network: [`127.0.0.1:${upstream.port}`] },
    },
    server: testServer,
  };
  const whole = { ...config, modules, agents: { helper: { model: "llm/small", connections: ["llm"] } } };
  const pcx = await startPcx(whole);
  await install(pcx.owner, { name: "fetch", steps: { get: request("GET", "/") } });
  await install(pcx.owner, { name: "hooked", on: { webhook: "github" }, steps: { below: { workflow: "fetch" } } });
  const { secret } = await pcx.owner.workflows.setWebhookSecret("hooked");
  let deliveries = 0;
  async function deliver(headers) {
    const body = ++deliveries;
    const signed = { "x-hub-signature-256": `sha256=${createHmac("sha256", secret).update(`${body}`).digest("hex")}` };
    return pcx.owner.runs.wait(
      (await post(pcx.admin, "/hooks/default/hooked", body, { ...headers, ...signed })).body.run,
    );
  }
  const stdio = await connectMcp(pcx.admin, TOKEN, { sdk: "current", transport: "stdio" });
  const tool = (name, input) => (headers) => post(pcx.admin, `/api/v1/tools/${name}`, input, headers);
  const mcp = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "http_request", arguments: GET } };
  const mcpHeaders = { accept: "application/json, text/event-stream", "content-type": "application/json" };
  const byTool = ["GET api", "http.request"];
  const ways = [
    [["GET api"], (headers) => pcx.ask("/c/api/private-path?q=private-value", { headers })],
    [
      ["GET"],
      (headers) => pcx.ask(`${upstream.url}/`, { headers: { ...headers, "proxy-authorization": `Bearer ${TOKEN}` } }),
    ],
    [["POST llm"], (headers) => post(pcx.gateway, "/c/llm/chat/completions", CHAT, headers)],
    [["POST llm", "POST"], (headers) => post(pcx.gateway, "/v1/chat/completions", CHAT, headers)],
    [byTool, tool("http.request", GET)],
    [byTool, (headers) => post(pcx.admin, "/mcp", mcp, { ...mcpHeaders, ...headers })],
    [byTool, (headers) => stdio.call("http_request", GET, undefined, headers)],
    [[...byTool, "relay.nested"], tool("relay.nested", GET)],
    [["GET api", "relay.direct"], tool("relay.direct", {})],
    [["POST llm", "POST", "models.chat", "agent.ask"], tool("agent.ask", { agent: "helper", message: "hi" })],
    [
      byTool,
      async (headers) =>
        pcx.owner.runs.wait((await post(pcx.admin, "/api/v1/workflows/fetch/runs", {}, headers)).body.id),
    ],
    [byTool, deliver],
  ];

  for (const [at, [, send]] of ways.entries()) {
    const answer = await send(headersOf(at));
    expect(last(), `way ${at}: ${JSON.stringify(answer.body)}`).toMatchObject(headersOf(at));
  }
  const told = await tool("server.env", { name: "traceparent" })(headersOf(0));
  expect(JSON.stringify(told.body)).toContain(headersOf(0).traceparent);
  for (const send of [ways[0][1], ways[4][1]]) {
    await send({ traceparent: "00-junk", tracestate: "shop=7" });
    expect(Object.keys(last()).filter((name) => name.startsWith("trace"))).toEqual([]);
  }
  await ways[0][1]({ ...headersOf(0), tracestate: `key=${TOKEN}` });
  expect([last().traceparent, last().tracestate]).toEqual([headersOf(0).traceparent, undefined]);
  await expect.poll(async () => (await pcx.records({ calls: true }))[0]?.traceId).toBe(traceNumber(4));
  expect(collector.sockets).toEqual([]);

  pcx.edit({ ...whole, tracing: { connection: "otel" } });
  await expect.poll(() => pcx.stderr()).toContain("applied the changed file");
  const parents = [];
  for (const [at, [, send]] of ways.entries()) {
    await send(headersOf(at));
    expect(last()).toMatchObject({ traceparent: expect.stringContaining(traceNumber(at)), tracestate: "shop=7" });
    parents.push(last().traceparent);
  }
  await pcx.stop();
  expect(parents.map(lineage)).toEqual(ways.map(([names]) => names));
  expect(JSON.stringify(spans)).not.toMatch(new RegExp(`private-|${KEY}|${TOKEN}|shop=7`));
  expect(collector.seen[0]).toMatchObject({
    url: "/v1/traces",
    headers: { authorization: "Bearer key-of-the-collector" },
  });
});

test("a host's spans leave by a gateway and its guard, and wait for a collector that is busy", async () => {
  const { collector, spans, statuses, config, lineage, last } = await setUp();
  const fleet = await startFleet();
  const [host, gateway] = await Promise.all([
    fleet.host({ config: { ...config, tracing: { connection: "otel", sample: 1 } } }),
    fleet.gateway({ config: { tracing: { connection: "guarded", sample: 1 } } }),
  ]);
  await expect.poll(async () => (await askAsCi(gateway.gateway, "/c/api/")).status).toBe(200);
  await expect.poll(() => gateway.stderr()).toMatch(/spans are not being exported: denied: url 127.0.0.1/);
  expect(collector.sockets).toEqual([]);

  statuses.push(503);
  await post(host.admin, "/api/v1/tools/made.up", {});
  await expect.poll(() => spans).toMatchObject([{ name: "refused call", kind: 2, status: { code: 2 } }]);
  expect(JSON.stringify(spans[0].resource)).toContain(host.name);
  expect(collector.seen).toHaveLength(2);

  statuses.push(401);
  await post(host.admin, "/api/v1/tools/http.request", GET);
  await expect.poll(() => host.stderr()).toContain("connection otel answered 401");
  expect(await metricAt(host.metrics, "pcx_spans_total")).toBe(2);
  expect(lineage(last().traceparent)).toEqual(["missing"]);
});
