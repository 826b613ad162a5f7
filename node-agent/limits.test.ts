import { once } from "node:events";
import { realpathSync } from "node:fs";
import { createServer } from "node:http2";
import { connect, Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Duplex, PassThrough } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { hashOf } from "../mesh/rules.ts";
import { declareServer } from "../module-rpc/mcp/declaration.ts";
import { encodeFrame } from "../proto/module/frames.ts";
import { KiB, MiB } from "../proto/units.ts";
import { keyed, many, testLimits, text } from "../testkit/limits.ts";
import { wheelOf } from "../testkit/runtimes.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { Archives } from "./code/archives.ts";
import { FrameStream } from "./frame-stream.ts";
import { OffLimits } from "./grants.ts";
import { Pipes } from "./mcp/pipes.ts";
import { ServerProcess } from "./mcp/server-process.ts";
import { lineOf, ModuleLog } from "./module-log.ts";
import { ModuleProcess } from "./module-process.ts";
import { Relay } from "./network/relay.ts";
import { Programs } from "./programs.ts";
import { Supervisor } from "./supervisor.ts";
import { Supervisors } from "./supervisors.ts";
import { Trials } from "./trials.ts";

const specOf = (name) => ({ workspace: "default", name, source: { builtIn: name }, grants: {} });
const never = () => new Promise(() => {});

/** Of an MCP server that has printed this much of one line. */
function printLine(bytes: number): void {
  const stdout = new PassThrough();
  const onMisuse = vi.fn();
  new Pipes({ stdout }, { onMisuse });
  stdout.emit("data", Buffer.alloc(bytes));
  if (onMisuse.mock.lastCall) throw new Error(onMisuse.mock.lastCall[0]);
}

function logAtOnce(bytes: number): void {
  const log = new ModuleLog(() => {
    throw new Error("flooded");
  });
  log.admit(bytes - 200);
}

function connectAtOnce(count: number): void {
  const warnings = [];
  const relay = new Relay({}, ({ message }) => warnings.push(message));
  for (let at = 0; at < count; at++) relay.accept(new Socket());
  relay.close();
  if (warnings.length > 0) throw new Error(warnings[0]);
}

test("256 MB of calls wait for a module that is starting, and no more", async () => {
  const supervisor = new Supervisor(specOf("a"), { launch: never, log() {}, onIdle() {} });
  const leaving = new AbortController();
  const context = { deadline: Date.now() + 60_000 };
  const call = (input) =>
    supervisor
      .call({ tool: "t", input, context }, { signal: AbortSignal.any([leaving.signal]) })
      .catch(({ code }) => code);
  const large = text(16 * MiB - 2);
  const calls = [...many(16, () => call(large)), call(1)];
  leaving.abort();
  expect(await Promise.all(calls)).toEqual([...Array(16).fill("cancelled"), "overloaded"]);
});

function tryAtOnce(count: number): void {
  const trials = new Trials({ node: "n1" });
  for (let at = 0; at < count; at++)
    trials.run({ ...specOf("a"), source: { custom: "" } }, new AbortController().signal).catch(() => {});
}

/** In a sandbox whose programs all end as soon as they have been asked for. */
async function runAtOnce(count: number): Promise<void> {
  const start = () => ({
    stdin: new PassThrough(),
    stdout: new PassThrough(),
    stderr: new PassThrough(),
    ended: Promise.resolve({ exitCode: 0 }),
  });
  const directory = { name: "work", path: realpathSync(scratchFolder()) };
  const programs = new Programs({
    sandbox: { start },
    granted: ["true"],
    directories: [],
    offLimits: new OffLimits([]),
  });
  const request = { name: "true", args: [], env: {}, cwd: "" };
  await Promise.all(many(count, () => programs.run(request, directory, new AbortController().signal)));
}

function leaveUnread(bytes: number): Promise<void> {
  const onMisuse = (cause) => {
    throw new Error(cause);
  };
  return new Pipes({ stdout: new PassThrough(), stdin: { writableLength: bytes, write() {} } }, { onMisuse }).send({});
}

/** A wheel whose files claim this size in all. Within the limit, it is then found to be lying. */
async function unpackClaiming(bytes: number): Promise<void> {
  const wheel = wheelOf(keyed(8, text(100)));
  for (let at = 0, from = 0; at < 8; at++, from++) {
    from = wheel.indexOf("PK\x01\x02", from);
    wheel.writeUInt32LE(at === 0 ? bytes - 7 * 128 * MiB : 128 * MiB, from + 24);
  }
  const unpacking = new Archives({ get: async () => wheel }).unpackWheel({ blob: hashOf(wheel) }, scratchFolder());
  await unpacking.catch((error) => error.message.includes("not enough bytes") || Promise.reject(error));
}

testLimits([
  ["the bytes that an MCP server leaves unread", 512 * MiB, leaveUnread, "512 MB unread"],
  ["the bytes of unpacked dependencies", 1024 * MiB, unpackClaiming, "1 GB for all dependencies"],
  ["a module's programs at once", 16, runAtOnce, "already runs 16 programs"],
  ["a node's trials", 8, tryAtOnce, "is trying 8 modules"],
  ["the bytes of an MCP server's message", 25 * MiB, printLine, "more than 25 MB"],
  ["the bytes of a burst of log", 8 * MiB, logAtOnce, "flooded"],
  ["a module's connections", 1024, connectAtOnce, "1024 connections open"],
]);

test("a log line is cut after 8 KB", () => {
  const logged = (length) => lineOf({ level: "info", message: text(length) }).message;
  expect([logged(8 * KiB), logged(8 * KiB + 1)]).toEqual([text(8 * KiB), `${text(8 * KiB)}…`]);
});

test("a node keeps 256 modules: an idle one makes way for the next, and busy ones do not", () => {
  const supervisors = new Supervisors({ node: "n1" }, () => {});
  onTestFinished(() => supervisors.stopAll("the test ended"));
  const add = (name) => supervisors.supervisorFor(specOf(name), "call");
  const busy = (name) => vi.spyOn(add(name), "idle", "get").mockReturnValue(false);
  for (let at = 0; at < 255; at++) busy(`m${at}`);
  add("idle");
  expect(supervisors.status()).toHaveLength(256);
  busy("next");
  expect(supervisors.status().map(({ name }) => name)).not.toContain("idle");
  expect(() => add("last")).toThrow("runs 256 modules");
});

test("a module has 20 s to declare itself", () => {
  vi.useFakeTimers({ toFake: ["setTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const [stdin, stdout, stderr] = many(3, () => new PassThrough());
  const channel = new Duplex({ read() {}, write() {} });
  const confined = { stdin, stdout, stderr, channel, ended: never(), kill: vi.fn() };
  new ModuleProcess({ confined }, () => {});
  vi.advanceTimersByTime(19_999);
  expect(confined.kill).not.toHaveBeenCalled();
  vi.advanceTimersByTime(1);
  expect(confined.kill).toHaveBeenCalled();
});

/** Stands in for a process in a sandbox, which ends when it is killed. */
function launched(channel?: Duplex) {
  const [stdin, stdout, stderr] = many(3, () => new PassThrough());
  const confined = { stdin, stdout, stderr, channel };
  confined.ended = new Promise((resolve) => Object.assign(confined, { kill: () => resolve({}) }));
  onTestFinished(() => confined.kill());
  return { name: "a", confined, bounds: {}, directories: [], programs: { ended() {} }, log() {}, release() {} };
}

async function requireDeclared(process: ModuleProcess | ServerProcess): Promise<void> {
  if (!(await process.declared)) throw new Error(await process.ended);
}

/** One of its characters takes two bytes. */
async function declare(bytes: number): Promise<void> {
  const json = JSON.stringify({ ...declareServer("a", undefined, []).declaration, description: "é" });
  const frame = encodeFrame({ id: 0, declaration: json.padEnd(bytes - 1) });
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(frame.length, 1);
  const path = join(scratchFolder(), "module.sock");
  const server = createServer().listen(path);
  const channel = connect(path);
  onTestFinished(() => {
    server.close();
    channel.destroy();
  });
  const process = new ModuleProcess(launched(channel), () => {});
  const [stream] = await once(server, "stream");
  stream.on("error", () => {}).respond();
  stream.write(Buffer.concat([prefix, frame]));
  await requireDeclared(process);
}

function listTools(pages: object[][]): Promise<void> {
  const server = launched();
  const results = {
    initialize: ({ protocolVersion }) => ({
      protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: "a", version: "1" },
    }),
    "tools/list": ({ cursor = "0" } = {}) => {
      const next = Number(cursor) + 1;
      return { tools: pages[cursor], nextCursor: next < pages.length ? `${next}` : undefined };
    },
  };
  createInterface(server.confined.stdin).on("line", (line) => {
    const { id, method, params } = JSON.parse(line);
    if (id !== undefined)
      server.confined.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, result: results[method](params) })}\n`);
  });
  return requireDeclared(new ServerProcess(server, () => {}));
}

const pageOf = (name, description = "") => [{ name, description, inputSchema: { type: "object" } }];

function listInTwoPages(bytes: number): Promise<void> {
  const room = bytes - 2 * JSON.stringify(pageOf("a")).length;
  return listTools([pageOf("a", text(MiB / 2)), pageOf("b", text(room - MiB / 2))]);
}

testLimits([
  ["a declaration's bytes", 4 * MiB, declare, "too long a one"],
  ["the bytes of an MCP server's list of tools", MiB, listInTwoPages, "past 1 MB"],
  ["the pages of an MCP server's list of tools", 100, (n) => listTools(many(n, (at) => pageOf(`t${at}`))), "100 pages"],
]);

test("a module is sent a call while it has 512 MB unread, and is stopped once it has more", async () => {
  const { get: reallyUnread } = Object.getOwnPropertyDescriptor(FrameStream.prototype, "unreadBytes");
  const preset = vi.spyOn(FrameStream.prototype, "unreadBytes", "get").mockImplementation(function () {
    return 512 * MiB + reallyUnread.call(this);
  });
  onTestFinished(() => preset.mockRestore());
  const process = new ModuleProcess(launched(new Duplex({ read() {}, write() {} })), () => {});
  const call = () => process.start({ tool: "t", context: {} }, "{}", {}).done.catch(({ message }) => message);
  const first = call();
  expect(process.ending).toBe(false);
  expect(await Promise.all([first, call()])).toEqual(Array(2).fill(expect.stringContaining("512 MB unread")));
});

/** A zip file that is only a list of folders, which count as files do and need no disk. */
function wheelOfFolders(count: number): Buffer {
  const entry = Buffer.alloc(48);
  entry.write("PK\x01\x02");
  entry.writeUInt16LE(2, 28);
  entry.write("a/", 46);
  const end = Buffer.alloc(22);
  end.write("PK\x05\x06");
  end.writeUInt16LE(count, 10);
  return Buffer.concat([Buffer.alloc(count * entry.length, entry), end]);
}

test("a module's dependencies unpack to 100,000 files in all", async () => {
  const wheels = new Map([50_000, 1].map(wheelOfFolders).map((wheel) => [hashOf(wheel), wheel]));
  const archives = new Archives({ get: async (blob) => wheels.get(blob) });
  const [half, one] = wheels.keys();
  const unpack = (blob) => archives.unpackWheel({ blob }, scratchFolder());
  await Promise.all([unpack(half), unpack(half)]);
  await expect(unpack(one)).rejects.toThrow("100000 files for all dependencies");
});
