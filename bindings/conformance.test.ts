// One module, written once in each language, must be the same to a host on every runtime.
import { once, setMaxListeners } from "node:events";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { PcxError } from "../proto/failure.ts";
import { Decimal, parseJson } from "../proto/json.ts";
import { MiB } from "../proto/units.ts";
import { callTool } from "../testkit/module-calls.ts";
import { has, needs } from "../testkit/needs.ts";
import { startSharedNode } from "../testkit/node-agent.ts";
import { findTool, packageOf } from "../testkit/runtimes.ts";

const read = (path) => readFileSync(fileURLToPath(new URL(`../testkit/conformance/${path}`, import.meta.url)), "utf8");
const PROTOS = Object.fromEntries(
  ["shop", "line"].map((name) => `proto/shop/v1/${name}.proto`).map((path) => [path, read(path)]),
);
const ON_NODE = read("module.ts");
const ON_DENO = ON_NODE.replace("pcx-mesh/module", "@post-cortex/module");
const withWorkers = (code) => code.replace("concurrency: 16", "concurrency: 16, workers: 2");

const EMPTY = {
  buyerName: "",
  gift: false,
  lines: [],
  labels: {},
  logo: "",
  speed: "SLOW",
  weight: 0,
  from: "",
  words: [],
};
const FULL = {
  buyerName: "Åda 🦉",
  gift: true,
  lines: [{ sku: "a", count: -3, unit: "KILO" }],
  labels: { a: "b" },
  note: [1, { a: null }],
  budget: 0,
  logo: "aGk=",
  speed: "FAST",
  locker: "",
  due: "2027-01-31T09:00:00Z",
  previous: EMPTY,
  weight: 1.5,
  wait: "1.5s",
  floor: 0,
  from: "here",
  words: ["w"],
};

let nodes: Record<string, Awaited<ReturnType<typeof startSharedNode>>>;
let onNode: unknown;

beforeAll(async () => {
  const [usual, gil] = await Promise.all([
    startSharedNode(),
    startSharedNode({ environment: has("python3.11") ? { PCX_PYTHON: findTool("python3.11", "python3") } : {} }),
  ]);
  nodes = { usual, gil };
  const source = { package: usual.put(await packageOf({ ...PROTOS, "module.ts": ON_NODE })) };
  onNode = await usual.module({ name: "shop", source }).describe();
});
afterAll(() => Promise.all(Object.values(nodes).map((node) => node.agent.drain(0))));

describe.each([
  ["Node", "usual", undefined, { "module.ts": ON_NODE }],
  ["Node, with workers", "usual", undefined, { "module.ts": withWorkers(ON_NODE) }],
  ["Deno", "usual", "deno", { "module.ts": ON_DENO }],
  ["Deno, with workers", "usual", "deno", { "module.ts": withWorkers(ON_DENO) }],
  ["free-threaded Python", "usual", "python", { "module.py": read("module.py") }],
  ["Python with a GIL", "gil", "python", { "module.py": read("module.py") }],
])("on %s", (_name, nodeName, runtime, files) => {
  let shop: ReturnType<(typeof nodes)[string]["module"]>;
  const outcome = (...args) => callTool(shop, ...args).catch(({ code, message }) => [code, message]);

  beforeAll(async () => {
    const hash = nodes[nodeName].put(await packageOf({ ...PROTOS, ...files }));
    const source = runtime ? { custom: hash, runtime, dependencies: [] } : { package: hash };
    shop = nodes[nodeName].module({ name: "shop", source });
  });

  beforeEach(() => {
    if (runtime === "deno") needs("deno");
    if (runtime !== "python") return;
    const freeThreaded = nodeName === "usual";
    needs(freeThreaded ? "python3.14t" : "python3.11");
    expect(nodes[nodeName].agent.status().runtimes.python).toMatchObject({ freeThreaded });
  });

  test("it declares the same", async () => {
    expect(await shop.describe()).toEqual(onNode);
  });

  test("values come back as they went, with defaults for what cannot be absent", async () => {
    expect(await callTool(shop, "echo")).toEqual(EMPTY);
    expect(await callTool(shop, "echo", FULL)).toEqual(FULL);
    expect(await callTool(shop, "echo", { note: null, buyerName: "\ud800" })).toEqual({
      ...EMPTY,
      note: null,
      buyerName: "\ud800",
    });
    const otherwise = { buyer_name: "Ada", budget: "12", speed: 1, gift: null };
    expect(await callTool(shop, "echo", otherwise)).toEqual({ ...EMPTY, buyerName: "Ada", budget: 12, speed: "FAST" });
  });

  test("numbers keep their digits", async () => {
    const note = parseJson("[7615917337495251239, -1234567890123456789012345, 0.1234567890123456789, 1E+400, 0.1, 0]");
    const sent = { note, budget: 18446744073709551615n };
    expect(await callTool(shop, "echo", sent)).toEqual({ ...EMPTY, ...sent });
    const converted = { budget: "09007199254740993", weight: new Decimal("0.10000000000000001") };
    expect(await callTool(shop, "echo", converted)).toEqual({ ...EMPTY, budget: 9007199254740993n, weight: 0.1 });
    expect(await callTool(shop, "echo", { weight: 1.5e20 }).then(({ weight }) => Number(weight))).toBe(1.5e20);
  });

  test("a wrong argument is refused by name", async () => {
    for (const [input, detail] of [
      [{ buyer: "Ada" }, '"buyer" is not a field; the fields are: buyerName, gift'],
      [{ buyerName: 7 }, '"buyerName" must be a string, not a number'],
      [{ buyerName: "a", buyer_name: "b" }, '"buyerName" is also given as "buyer_name"'],
      [{ lines: [{}, { count: 1.5 }] }, '"lines[1].count" must be a whole number from -2147483648 to 2147483647'],
      [{ lines: [{ count: true }] }, '"lines[0].count" must be a whole number, not a boolean'],
      [{ lines: "abc" }, '"lines" must be a list, not a string'],
      [{ labels: { a: [] } }, '"labels.a" must be a string, not a list'],
      [{ budget: "18446744073709551616" }, '"budget" must be a whole number from 0 to 18446744073709551615'],
      [{ weight: 7615917337495251239n }, '"weight" is an integer with more digits than a double holds'],
      [{ buyerName: new Decimal("1e400") }, '"buyerName" must be a string, not a number'],
      [{ logo: "not base64!" }, '"logo" must be bytes in base64'],
      [{ speed: "WARP" }, '"speed" must be one of: SLOW, FAST'],
      [{ street: "a", locker: "b" }, '"locker" cannot be given with "street"'],
      [{ due: "tomorrow" }, '"due" must be a time'],
      [{ previous: { previous: { gift: 1 } } }, '"previous.previous.gift" must be true or false, not a number'],
      [[], "the arguments must be an object, not a list"],
    ]) {
      expect(await outcome("echo", input)).toEqual(["invalid", expect.stringContaining(`shop.echo: ${detail}`)]);
    }
    expect(await outcome("relay")).toEqual(["invalid", 'shop.relay: "name" is required']);
    expect(await outcome("nothing")).toEqual(["not_found", "there is no tool shop.nothing"]);
  });

  test("a failure keeps its kind; a bug or a wrong reply is internal", async () => {
    const log = [];
    const fail = (name) => outcome("fail", { name }, { hooks: { log: (line) => log.push(line) } });
    expect(await fail("with a kind")).toEqual(["conflict", "sold out"]);
    expect(await fail("by a bug")).toEqual(["internal", "shop.fail failed: oops"]);
    expect(log).toEqual([{ level: "error", message: expect.stringMatching(/module\.(ts|py)/) }]);
    expect(await fail("by an unknown event")).toEqual([
      "internal",
      expect.stringContaining('declare the event "lost"'),
    ]);
    expect(await fail("by too long a reply")).toEqual(["too_large", expect.stringContaining("limit of 24 MB")]);
    expect(await fail("by a wrong reply")).toEqual([
      "internal",
      'the reply of shop.fail does not fit its message: "gift" must be true or false, not a string',
    ]);
  });

  test("the context tells of the call", async () => {
    const given = { run: "r1", step: "s1", dry: true, idempotencyKey: "k" };
    const { timeLeftMs, ...told } = await callTool(shop, "whoami", {}, given);
    expect(told).toEqual({ id: "call-1", workspace: "default", caller: "tester", sender: "tester", ...given });
    expect(timeLeftMs).toBeGreaterThan(10_000);
    expect(timeLeftMs).toBeLessThan(31_000);
  });

  test("the context gives the call's trace as headers", async () => {
    const trace = { traceId: "a".repeat(32), spanId: "b".repeat(16), flags: "01", state: "shop=7" };
    const headers = { traceparent: `00-${trace.traceId}-${trace.spanId}-01`, tracestate: "shop=7" };
    expect(await callTool(shop, "whoami", {}, { trace })).toMatchObject(headers);
  });

  test("it reaches the log, events and the host, and a nested failure keeps its kind", async () => {
    const seen = [];
    const hooks = {
      call: async (nested) => (nested.tool === "memory.get" ? nested : Promise.reject(new PcxError("denied", "no"))),
      publish: async (...event) => void seen.push(event),
      log: (line) => seen.push(line),
    };
    const input = { key: "k" };
    expect(await callTool(shop, "relay", { name: "memory.get", input }, { hooks })).toEqual({
      tool: "memory.get",
      input,
      idempotencyKey: "once",
      timeoutMs: 20_000,
    });
    expect(seen).toEqual([
      ["placed", { ...EMPTY, gift: true }],
      { level: "warn", message: "relaying", fields: { to: "memory.get" } },
    ]);
    expect(await outcome("relay", { name: "mail.send" }, { hooks })).toEqual(["denied", "no"]);
  });

  test("calls run at once, and each gets its own answers", async () => {
    const allOpen = new AbortController();
    setMaxListeners(16, allOpen.signal);
    let open = 0;
    const call = async ({ input }) => {
      if (++open < 16) await once(allOpen.signal, "abort");
      allOpen.abort();
      return input;
    };
    const inputs = Array.from({ length: 200 }, (_, number) => ({ number }));
    const hooks = { call, publish: async () => {} };
    const replies = inputs.map((input) => callTool(shop, "relay", { name: "memory.get", input }, { hooks }));
    expect(await Promise.all(replies)).toEqual(inputs);
  });

  test("messages past the stream's window pass both ways", async () => {
    const buyerName = "x".repeat(5 * MiB);
    const replies = await Promise.all([1, 2].map(() => callTool(shop, "echo", { buyerName })));
    expect(replies.map((reply) => reply.buyerName === buyerName)).toEqual([true, true]);
  });

  test("it keeps reading while the socket is full both ways", async () => {
    const buyerName = "x".repeat(MiB / 2);
    const context = { deadline: Date.now() + 90_000 };
    const replies = await Promise.all(Array.from({ length: 48 }, () => callTool(shop, "echo", { buyerName }, context)));
    expect(replies.every((reply) => reply.buyerName === buyerName)).toBe(true);
  });

  test("a handler hears that its caller gave up, and the process serves on", async () => {
    const { agent, records } = nodes[nodeName];
    const leaving = new AbortController();
    const pids = () => agent.status().modules.map(({ pid }) => pid);
    const messages = () => records.map(({ message }) => message);
    records.length = 0;
    const waiting = outcome("wait", {}, { hooks: { signal: leaving.signal } });
    await expect.poll(messages).toContain("waiting");
    const before = pids();
    leaving.abort();
    expect(await waiting).toEqual(["cancelled", expect.any(String)]);
    await expect.poll(messages).toContain("gave up");
    await expect.poll(() => agent.status().modules.map(({ running }) => running)).toEqual([0]);
    expect(await callTool(shop, "echo")).toEqual(EMPTY);
    expect(pids()).toEqual(before);
  });
});
