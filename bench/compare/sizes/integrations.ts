/** The inputs of secret managers, exports, remote and OpenAPI modules, clouds, notices and held requests. */
import { setTimeout as sleep } from "node:timers/promises";
import { KiB, SECOND } from "../../../proto/units.ts";
import { HEADERS, TOKEN } from "../../pcx.ts";
import { expectSame, type Input, type Subject, times } from "./input.ts";
import type { Services } from "./services.ts";
import { install, runs } from "./workflows.ts";

const PATIENCE_MS = 60 * SECOND;

function apply({ owner }: Subject, config: object): Promise<unknown> {
  return owner.apply({ callers: { bench: { token: TOKEN, connections: ["*"] } }, ...config });
}

async function post({ gateway }: Subject, path: string, json: unknown, expected = 200): Promise<string> {
  const headers = { ...HEADERS, "content-type": "application/json" };
  const response = await fetch(gateway + path, { method: "POST", headers, body: JSON.stringify(json) });
  expectSame(response.status, expected);
  return response.text();
}

async function untilCounted({ lines }: Services, sink: string, count: number): Promise<void> {
  const deadline = Date.now() + PATIENCE_MS;
  while ((lines.get(sink) ?? 0) < count && Date.now() < deadline) await sleep(20);
  expectSame(lines.get(sink), count);
}

function descriptionOf(operations: number, version: number): object {
  const properties = Object.fromEntries(times(20, (at) => [`field${at}`, { type: "string", description: "A field." }]));
  const order = { content: { "application/json": { schema: { $ref: "#/components/schemas/Order" } } } };
  const put = (at: number): object => ({ operationId: `put${at}`, requestBody: order, responses: { 200: order } });
  return {
    openapi: "3.1.0",
    info: { title: "Shop", version: `${version}` },
    paths: Object.fromEntries(times(operations, (at) => [`/orders${at}/{id}`, { put: put(at) }])),
    components: { schemas: { Order: { properties } } },
  };
}

/** Each request is held, approved, and then sent. */
function confirming(services: Services, bodiesOf: (size: number) => string[]): Input["prepare"] {
  return async (subject, size) => {
    const bank = { ...services.connectionTo("/sink/bank"), confirm: ["POST /**"] };
    await apply(subject, { connections: { bank }, approvals: { hold: "0s" } });
    const bodies = bodiesOf(size);
    return async (round) => {
      const held: string[] = [];
      for (const body of bodies) held.push(await post(subject, "/c/bank/", [size, round, body], 403));
      for (const refusal of held) await subject.owner.approvals.approve(JSON.parse(refusal).approval);
      for (const body of bodies) await post(subject, "/c/bank/", [size, round, body]);
    };
  };
}

export function integrationsOn(services: Services): Input[] {
  const { connectionTo } = services;
  const remote = (path: string): object => ({
    connections: { tracker: connectionTo(path) },
    modules: { tracker: { mcp: { connection: "tracker" } } },
  });
  return [
    {
      title: "Secrets in Vault, applied, fetched and used",
      usual: 20,
      unit: "connections",
      prepare: (subject, size) => async (round) => {
        const keyed = (at: number): object => ({
          ...connectionTo("/sink/api"),
          auth: { type: "bearer", token: { vault: "vault", path: `kv/${size}-${round}-${at}`, field: "token" } },
        });
        const connections = Object.fromEntries(times(size, (at) => [`api-${size}-${round}-${at}`, keyed(at)]));
        await apply(subject, { connections: { ...connections, vault: connectionTo("/vault") } });
        for (const name of Object.keys(connections)) await post(subject, `/c/${name}/`, {});
      },
    },
    {
      title: "An export's backlog, sent",
      usual: 300,
      unit: "records",
      async prepare(subject, size) {
        const since = new Date().toISOString();
        for (let sent = 0; sent < size; sent++) await post(subject, "/c/api/", {});
        return async (round) => {
          const name = `siem-${size}-${round}`;
          const siem = { connection: "siem", format: "jsonl", logs: ["traffic"], since };
          const connections = { api: subject.servers.connections.api, siem: connectionTo(`/sink/${name}`) };
          await apply(subject, { connections, exports: { [name]: siem } });
          await untilCounted(services, name, size);
        };
      },
    },
    {
      title: "An OpenAPI module, applied and called",
      usual: 40,
      unit: "operations",
      prepare: (subject, size) => async (round) => {
        const openapi = { connection: "shop", document: descriptionOf(size, round), operations: ["*"] };
        await apply(subject, { connections: { shop: connectionTo("/sink/shop") }, modules: { shop: { openapi } } });
        await subject.owner.tools.call(`shop.put${size - 1}`, { id: "7", body: { field0: "a" } });
      },
    },
    {
      title: "A remote MCP server, listed and called",
      usual: 50,
      unit: "tools",
      prepare: (subject, size) => async (round) => {
        await apply(subject, {});
        await apply(subject, remote(`/mcp/${size}/${round}`));
        await subject.owner.tools.call(`tracker.t${size - 1}`, { kb: 1 });
      },
    },
    {
      title: "A remote tool's reply",
      usual: 1000,
      unit: "KB",
      async prepare(subject, kb) {
        await apply(subject, remote("/mcp/1"));
        return () => subject.owner.tools.call("tracker.t0", { kb });
      },
    },
    {
      title: "Bedrock's stream, given as Anthropic's",
      usual: 2000,
      unit: "events",
      async prepare(subject, size) {
        const aws = { ...connectionTo("/bedrock"), provider: "bedrock", region: "us-east-1" };
        await apply(subject, { connections: { aws } });
        const request = { model: "aws/claude", messages: [], stream: true, max_tokens: size };
        return async () => expectSame((await post(subject, "/v1/messages", request)).split(" sunny").length - 1, size);
      },
    },
    {
      title: "A Responses request that names files",
      usual: 500,
      unit: "files",
      async prepare(subject, size) {
        const gpt = { ...connectionTo("/responses"), provider: "openai", allow: ["POST /responses", "GET /files/*"] };
        await apply(subject, { connections: { gpt } });
        const content = times(size, (at) => ({ type: "input_file", file_id: `file-${at}` }));
        return () => post(subject, "/v1/responses", { model: "gpt/small", input: [{ role: "user", content }] });
      },
    },
    {
      title: "A failed run, told to each notify rule",
      usual: 5,
      unit: "rules",
      async prepare(subject, size) {
        const notify = times(size, (at) => ({ on: "run.failed", connection: "chat", path: `/${at}` }));
        await apply(subject, { connections: { chat: connectionTo(`/sink/chat-${size}`) }, notify });
        await install(subject.owner, "fails", { divide: { value: `\${{ 1 / size(range(0)) }}` } }, "1");
        return async (round) => {
          await subject.owner.runs.start("fails");
          await untilCounted(services, `chat-${size}`, size * (round + 1));
        };
      },
    },
    {
      title: "A step that repeats",
      usual: 100,
      unit: "rounds",
      prepare({ owner }, size) {
        const repeat = { until: `round == ${size - 1}`, max: size };
        const poll = { tool: "memory.get", with: { key: "job" }, repeat };
        return runs(owner, { poll }, "size(steps.poll.output)", size);
      },
    },
    {
      title: "Requests, held, approved and sent",
      usual: 10,
      unit: "requests",
      prepare: confirming(services, (size) => times(size, String)),
    },
    {
      title: "The body of one such request",
      usual: 25,
      unit: "KB",
      prepare: confirming(services, (size) => ["x".repeat(size * KiB)]),
    },
  ];
}
