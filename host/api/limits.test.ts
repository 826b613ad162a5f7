/** The API's limits, and those that only a running pcx can show. One pcx serves all of those. */
import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { devNull } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { KiB, MINUTE, MiB } from "../../proto/units.ts";
import { startAgents } from "../../testkit/agents.ts";
import { ask, sendRaw } from "../../testkit/http.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { keyed, many, testLimits, text } from "../../testkit/limits.ts";
import { TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { install, runToEnd } from "../../testkit/workflows.ts";
import { maintenanceRoutes } from "./routes/maintenance.ts";
import { createServer } from "./server.ts";

const LISTER = `lister-${TOKEN}`;

const shared = forThisFile(async () => {
  const upstream = await startUpstream((request, response) => {
    const [, kind, size] = request.url.split("/");
    request.resume().on("end", () => {
      if (kind === "head") response.setHeader("x-large", text(Number(size) * KiB - 200));
      if (kind === "chat") response.end(Buffer.alloc(64 * MiB + 1, " "));
      else response.end(kind === "body" ? Buffer.alloc(Number(size), "x") : '{"data":[]}');
    });
  });
  const api = upstream.connection;
  const config = {
    connections: { api, ...keyed(51, { ...api, provider: "openai" }, "ai-") },
    callers: { ci: { token: TOKEN, kind: "person", role: "admin" }, lister: { token: LISTER, connections: ["ai-*"] } },
    agents: { busy: { model: "script/busy", tools: ["memory.*"], confirm: ["memory.put"] } },
  };
  const busy = ({ message, results }) => (results.length > 0 ? JSON.stringify(results) : callsFor(message));
  return { pcx: await startAgents(config, { busy }) };
});

function callsFor(message: string) {
  if (message === "long") return [["memory_put", { key: "k", value: text(100_000) }]];
  return many(Number(message), (at) => ["memory_get", { key: `${at}` }]);
}

async function resultsFor(message: string): Promise<string[]> {
  return JSON.parse((await shared.pcx.owner.tools.call("agent.ask", { agent: "busy", message })).text);
}

/** Any status but the expected one is a refusal. */
async function post(listener: "admin" | "gateway", path: string, body: string | Buffer, expected: number) {
  const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json", connection: "keep-alive" };
  const { status, text: said } = await ask(shared.pcx[listener], path, { method: "POST", headers, body });
  if (status !== expected) throw new Error(`${status} ${said}`);
}

/** Sends this JSON, padded to a size. */
function posting(listener: "admin" | "gateway", path: string, json: object, expected: number) {
  return (bytes: number) => {
    const body = Buffer.alloc(bytes, " ");
    body.write(JSON.stringify(json));
    return post(listener, path, body, expected);
  };
}

async function replyHead(kilobytes: number): Promise<void> {
  await shared.pcx.owner.tools.call("http.request", { connection: "api", path: `/head/${kilobytes}` });
}

async function adminHead(kilobytes: number): Promise<void> {
  const { status } = await ask(shared.pcx.admin, "/healthz", { headers: { "x-large": text(kilobytes * KiB - 200) } });
  if (status !== 200) throw new Error(`${status}`);
}

async function askPerson(length: number): Promise<void> {
  const { owner } = shared.pcx;
  const steps = { ask: { decision: "${{ inputs.question }}", expires: "1ms" } };
  await install(owner, { name: "asks", inputs: { question: { type: "string" } }, steps });
  const { error } = await runToEnd(owner, "asks", { question: text(length) });
  if (error) throw new Error(error.detail);
}

/** The call's own object is the first level. */
async function putNested(levels: number): Promise<void> {
  const body = `{"key":"deep","value":${"[".repeat(levels - 1)}${"]".repeat(levels - 1)}}`;
  await post("admin", "/api/v1/tools/memory.put", body, 200);
}

const request = (fields) => shared.pcx.owner.tools.call("http.request", { connection: "api", path: "/", ...fields });
const CHAT = { model: "script/busy", messages: [{ role: "user", content: "1" }] };

testLimits([
  ["the KB of a request's head at the API", 16, adminHead, "431"],
  ["a body's bytes at the API", 4 * MiB, posting("admin", "/api/v1/explain", { url: "/c/api/" }, 200), /^413/],
  ["the bytes of a tool's call", 24 * MiB, posting("admin", "/api/v1/tools/memory.list", {}, 200), /^413/],
  ["the bytes of an apply", 64 * MiB, posting("admin", "/api/v1/apply?dry=true", {}, 200), /^413/],
  [
    "the bytes of a webhook, before its signature is refused",
    4 * MiB,
    posting("admin", "/hooks/default/w", {}, 401),
    /^413/,
  ],
  ["the bytes of a model request", 64 * MiB, posting("gateway", "/v1/chat/completions", CHAT, 200), /^413/],
  ["the KB of an upstream's head", 64, replyHead, /head/i],
  ["the bytes of a reply to a tool", 16 * MiB, (n) => request({ path: `/body/${n}` }), "over 16 MB"],
  ["the levels of a call's arguments", 256, putNested, "nested over 256 deep"],
  ["redirects", 20, (redirects) => request({ redirects }), "at most 20"],
  ["the characters of a step's question", 4000, askPerson, "at most 4000 characters"],
]);

test("an agent makes 32 calls in one step, and is told to ask for the next again", async () => {
  const results = await resultsFor("33");
  expect(results.map((result) => result.includes("only 32 calls"))).toEqual([...Array(32).fill(false), true]);
});

test("a call that is too long for a person to read is not put to one", async () => {
  expect(await resultsFor("long")).toEqual([expect.stringContaining("under 100000 characters")]);
});

test("arguments that are nested past what a stack holds are refused in the same words", async () => {
  await expect(putNested(100_000)).rejects.toThrow(/^413 .*nested over 256 deep/);
});

test("the list of models asks 50 providers, and names the one that it left out", async () => {
  const { body } = await shared.pcx.ask("/v1/models", { headers: { authorization: `Bearer ${LISTER}` } });
  expect(body.errors).toEqual([expect.stringContaining("only 50 providers are asked")]);
});

test("a provider's reply of over 64 MB is refused", async () => {
  const chat = JSON.stringify({ ...CHAT, model: "ai-0/small" });
  await expect(post("gateway", "/v1/chat/completions", chat, 200)).rejects.toThrow(/^502 .*over 64 MB/);
});

/** A listener of its own, where `lowered` replaces limits that Node enforces. `stated` is what they were. */
async function startListener(lowered) {
  const api = createServer({ routes: [], mcp() {}, consoleFolder: scratchFolder() }).post("/take", async () => "taken");
  const stated = Object.fromEntries(Object.keys(lowered).map((key) => [key, api.server[key]]));
  Object.assign(api.server, lowered);
  const url = await api.listen({ host: "127.0.0.1", port: 0 });
  onTestFinished(() => api.close());
  const send = (body) => sendRaw(url, `POST /take HTTP/1.1\r\nHost: pcx\r\nContent-Length: 2\r\n\r\n${body}`);
  return { stated, send };
}

test("an API request has 5 min to arrive whole", async () => {
  const { stated, send } = await startListener({
    requestTimeout: 300,
    headersTimeout: 300,
    connectionsCheckingInterval: 20,
  });
  expect(stated.requestTimeout).toBe(5 * MINUTE);
  expect(await once(send("{}").socket, "data")).toEqual([expect.stringMatching(/^HTTP\/1.1 200/)]);
  expect(await send("{").closed).toMatch(/^HTTP\/1.1 408/);
});

test("an upload of 16 GB gets as far as being read as a backup, and a larger one does not", async () => {
  const folder = scratchFolder();
  const { answer } = maintenanceRoutes({}, {}, {}, folder).find(({ id }) => id === "restore");
  const whole = Array(256).fill(Buffer.alloc(64 * MiB));
  function upload(chunks) {
    symlinkSync(devNull, join(folder, "upload"));
    return answer({ body: Readable.from(chunks) });
  }
  await expect(upload(whole)).rejects.toMatchObject({
    code: "invalid",
    message: expect.stringMatching(/^the backup /),
  });
  await expect(upload([...whole, Buffer.of(0)])).rejects.toMatchObject({
    code: "too_large",
    message: expect.stringContaining("--nats"),
  });
});
