import { once } from "node:events";
import { expect, test } from "vitest";
import { PcxError } from "../proto/failure.ts";
import { UndeliveredError } from "../proto/module/call.ts";
import { MiB } from "../proto/units.ts";
import { many, testLimits, text } from "../testkit/limits.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { callTool } from "../testkit/module-calls.ts";
import { callOnNode, describeOnNode, trialOnNode } from "./client.ts";
import { moduleHandler } from "./server.ts";

const SPEC = { workspace: "default", name: "echo", source: { builtIn: "echo" }, grants: {} };
const NODE = { tier: "node", name: "n1" };

async function reach(handler, spec = SPEC) {
  const mesh = await startEmbeddedMesh();
  if (handler) await mesh.requests.serve(NODE, handler);
  const send = (body, options) => mesh.requests.send(NODE, body, options);
  return { call: (call, hooks) => callOnNode(send, spec, call, hooks), describe: () => describeOnNode(send, spec) };
}

const serving = (call, record = () => {}) => moduleHandler({ node: "n1", call, record, describe: () => ({ id: "X" }) });
const failure = (promise) => promise.then(expect.unreachable, (error) => error);

test("a call carries its spec, context, nested calls, events and log lines", async () => {
  const [records, heard] = [[], []];
  const handler = async (spec, { tool, input, context }, hooks) => {
    hooks.log({ level: "warn", message: "one\ntwo", fields: { n: 1 } });
    await hooks.publish("seen", input);
    const nested = await hooks.call({ tool: "memory.get", input, timeoutMs: 5 });
    return { spec, tool, nested, caller: context.caller, timeLeftMs: context.deadline - Date.now() };
  };
  const node = await reach(serving(handler, (record) => records.push(record)));
  const hooks = {
    call: async (nested) => nested,
    publish: async (...event) => heard.push(event),
    log: (line) => heard.push(line),
  };
  const output = await callTool(node, "say", { text: "a\nb" }, { hooks, run: "r1", step: "s1" });

  expect(output).toMatchObject({ spec: SPEC, tool: "say", caller: "tester" });
  expect(output.nested).toEqual({ tool: "memory.get", input: { text: "a\nb" }, timeoutMs: 5 });
  expect(output.timeLeftMs).toBeGreaterThan(20_000);
  const line = { level: "warn", message: "one\ntwo", fields: { n: 1 } };
  expect(heard).toEqual([["seen", { text: "a\nb" }], line]);
  const where = { workspace: "default", module: "echo", node: "n1", call: "call-1", run: "r1", step: "s1" };
  expect(records).toEqual([{ at: expect.any(String), ...where, ...line }]);
});

test("only a call that no tool saw is undelivered, whatever its code", async () => {
  const failing = async (error) => failure(callTool(await reach(serving(() => Promise.reject(error))), "say"));
  expect(await failure(callTool(await reach(), "say"))).toBeInstanceOf(UndeliveredError);
  expect(await failing(new UndeliveredError("overloaded", "full"))).toBeInstanceOf(UndeliveredError);
  const seen = await failing(new PcxError("unavailable", "the upstream is down"));
  expect(seen).toMatchObject({ code: "unavailable", message: "the upstream is down" });
  expect(seen).not.toBeInstanceOf(UndeliveredError);
});

test("cancelling reaches the tool, and a silent server is given up at the deadline", async () => {
  const signals = [];
  const node = await reach(serving((_spec, _call, { signal }) => signals.push(signal) && once(signal, "abort")));
  const caller = new AbortController();
  const cancelled = failure(callTool(node, "say", {}, { hooks: { signal: caller.signal } }));
  await expect.poll(() => signals.length).toBe(1);
  caller.abort();
  expect([(await cancelled).code, signals[0].aborted]).toEqual(["cancelled", true]);
  await expect(callTool(node, "say", {}, { deadline: Date.now() + 20 })).rejects.toMatchObject({ code: "timeout" });
});

test.each(["", "junk", "{}", "{}\n[]", '{"failure":{"code":"fine","detail":""}}', '{"log":[1]}\n{}'])(
  "the reply %j is not believed",
  async (reply) => {
    const node = await reach(async () => Buffer.from(reply));
    await expect(callTool(node, "say")).rejects.toMatchObject({ code: "outcome_unknown" });
  },
);

test("a node cannot add a caller to a nested call, nor ask in garbage", async () => {
  const node = await reach(async ({ callback }) => {
    const garbage = await failure(callback(Buffer.from("junk")));
    const nested = await callback(Buffer.from('{"op":"call","tool":"a.b","caller":"owner"}\n{}'));
    return Buffer.from(`{}\n{"garbage":"${garbage.code}","nested":${nested}}`);
  });
  const output = await callTool(node, "say", {}, { hooks: { call: async (nested) => nested } });
  expect(output).toEqual({ garbage: "invalid", nested: { tool: "a.b", input: {} } });
});

test("a wrong declaration and a wrong spec are refused by field", async () => {
  await expect((await reach(serving())).describe()).rejects.toThrow("its declaration is wrong at id");
  const node = await reach(serving(), { ...SPEC, source: { builtIn: "../x" } });
  await expect(callTool(node, "say")).rejects.toThrow("configuration is wrong at source");
});

/** A node's reply of this many characters, which holds a sound declaration. */
async function relay(ask, wrap, length) {
  const settings = { type: "object", properties: {}, required: [], additionalProperties: false };
  const lists = { tools: [], events: [], uses: [] };
  const declaration = { id: "echo", version: "1", description: "", concurrency: 1, grants: {}, settings, ...lists };
  const answer = await ask(async () => Buffer.from(`{}\n${JSON.stringify(wrap(declaration)).padEnd(length)}`), SPEC);
  expect(answer).toEqual(wrap(declaration));
}
const asTrial = (declaration) => ({ declaration, tests: { status: "none", output: "" } });

testLimits([
  ["a relayed declaration", 4 * MiB, (n) => relay(describeOnNode, (alone) => alone, n), "cannot be read"],
  ["a relayed trial", 8 * MiB, (n) => relay(trialOnNode, asTrial, n), "cannot be read"],
]);

test("a call has 1,024 nested calls open at once, and no more", async () => {
  const answers = [];
  const nest = (hooks) =>
    hooks.call({ tool: "memory.get", input: {} }).then(
      () => "answered",
      ({ code }) => code,
    );
  const node = await reach(
    serving(async (_spec, _call, hooks) => ({ ends: await Promise.all(many(1025, () => nest(hooks))) })),
  );
  const calling = callTool(node, "say", {}, { hooks: { call: () => new Promise((resolve) => answers.push(resolve)) } });
  await expect.poll(() => answers.length).toBe(1024);
  for (const answer of answers) answer({});
  expect((await calling).ends).toEqual([...Array(1024).fill("answered"), "overloaded"]);
});

test.for([
  [101, 1, 100],
  [20, 7000, 9],
])(
  "of %i log lines of %i characters, %i come back with the reply, and all are recorded",
  async ([count, length, kept]) => {
    const [records, heard] = [[], []];
    const chatter = async (_spec, _call, { log }) => ({
      said: many(count, () => log({ level: "info", message: text(length) })).length,
    });
    const node = await reach(serving(chatter, (record) => records.push(record)));
    await callTool(node, "say", {}, { hooks: { log: (line) => heard.push(line) } });
    expect([heard.length, records.length]).toEqual([kept, count]);
  },
);
