import { existsSync, lchownSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { packFolder } from "../files/module-package.ts";
import { openOutbox } from "../mesh/outbox.ts";
import { PcxError } from "../proto/failure.ts";
import { UndeliveredError } from "../proto/module/call.ts";
import { MiB } from "../proto/units.ts";
import { readLog, recordingLog, startEmbeddedMesh } from "../testkit/mesh.ts";
import { callTool, folderWith } from "../testkit/module-calls.ts";
import { joinNats, startNats } from "../testkit/nats.ts";
import { GREET_FOLDER, HOSTILE_FOLDER, moduleBehind, startTestNode } from "../testkit/node-agent.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { checkSandbox, startNodeAgent } from "./agent.ts";
import { CODE_ROOT } from "./code/own-code.ts";

const failure = (promise) => promise.then(expect.unreachable, (error) => error);
const isAlive = (pid) => existsSync(`/proc/${pid}`);
const GREET = readFileSync(join(GREET_FOLDER, "module.ts"), "utf8");
const PROTO = { "proto/greet/v1/greet.proto": readFileSync(join(GREET_FOLDER, "proto/greet/v1/greet.proto")) };

async function start(options) {
  const node = await startTestNode(options);
  const source = await node.pack(HOSTILE_FOLDER);
  return {
    ...node,
    hostile: (spec = {}) => node.module({ name: "hostile", source, ...spec }),
    written: async (name, files, spec) =>
      node.module({ name, source: await node.pack(folderWith({ ...PROTO, ...files })), ...spec }),
  };
}

describe("running", () => {
  test("a folder is described and called, and its log reaches the mesh through the outbox", async () => {
    const [mesh, { log }] = [await startEmbeddedMesh(), recordingLog()];
    const outbox = await openOutbox({ folder: scratchFolder(), mesh, log });
    onTestFinished(() => outbox.close());
    const agent = await startNodeAgent({ name: "n1", mesh, outbox, folder: scratchFolder(), log, protectedPaths: [] });
    onTestFinished(() => agent.drain(0));
    const send = (body, options) => mesh.requests.send({ tier: "node", name: "n1" }, body, options);
    const files = moduleBehind(send, { name: "files" });

    expect(agent.status()).toMatchObject({ sandbox: { holds: true }, modules: [], load: 0, draining: false });
    expect(await files.describe()).toMatchObject({ id: "post-cortex.files" });
    await expect(callTool(files, "read", { dir: 1 })).rejects.toThrow('"dir" must be a string');
    expect(agent.status().modules).toMatchObject([{ workspace: "default", name: "files", health: "running" }]);
    await outbox.flush();
    expect((await readLog(mesh, "modules")).records).toMatchObject([
      { module: "files", node: "n1", message: "started" },
    ]);
  });

  test("a call's context, log, nested calls and events pass through the sandbox", async () => {
    const node = await start();
    const [hostile, events] = [node.hostile(), []];
    const hooks = { call: async (nested) => nested, publish: async (...event) => events.push(event) };
    const nested = { tool: "memory.get", input: { key: "k" } };

    expect(await callTool(hostile, "echo", { log: "hi" }, { caller: "ann", run: "r", step: "s" })).toMatchObject({
      caller: "ann",
    });
    expect(node.records.at(-1)).toMatchObject({ level: "warn", message: "hi", call: "call-1", run: "r", step: "s" });
    expect(await callTool(hostile, "readVia", nested, { hooks })).toEqual(nested);
    expect(await callTool(hostile, "forge", { ...nested, caller: "owner" }, { hooks })).toEqual(nested);
    await callTool(hostile, "announce", { text: "t" }, { hooks });
    expect(events).toEqual([["noticed", { text: "t" }]]);
    const call = () => Promise.reject(new UndeliveredError("unavailable", "no node"));
    const passedOn = await failure(callTool(hostile, "writeVia", nested, { hooks: { call } }));
    expect([passedOn.code, passedOn.constructor]).toEqual(["unavailable", PcxError]);
    // This process holds LMDB's files open.
    expect(await callTool(hostile, "attempt", { action: "inherited" })).toEqual({ ok: true, result: [] });
  });

  test("16 MB of bytes pass each way, again and again, within the default memory", async () => {
    const hostile = (await start()).hostile();
    const text = Buffer.alloc(16 * MiB, "é").toString("base64");
    for (let round = 0; round < 3; round++)
      expect((await callTool(hostile, "echo", { text })).text === text).toBe(true);
    await expect(callTool(hostile, "echo", { text: text + text })).rejects.toMatchObject({ code: "too_large" });
  });

  test("a module may be JavaScript, or TypeScript in several files as an editor on Windows saves them", async () => {
    const node = await start();
    const javaScript = await node.written("a", { "module.js": GREET.replace("<{ name: string }>", "") });
    const typeScript = await node.written("b", {
      "module.ts": `\uFEFFimport { Word } from "./lib/word.js";\n${GREET.replace("Hello", "${Word.Hi}")}`.replaceAll(
        "\n",
        "\r\n",
      ),
      "lib/word.ts": 'export enum Word { Hi = "Hi" }',
      "tests/unused.ts": "not even (",
    });
    expect(await callTool(javaScript, "greet", { name: "Ann" })).toEqual({ text: "Hello, Ann" });
    expect(await callTool(typeScript, "greet", { name: "Ann" })).toEqual({ text: "Hi, Ann" });
  });

  test("over NATS, a host's package, its nested calls and 16 MB reach a node", async () => {
    const nats = await startNats();
    const host = await joinNats(nats, "host");
    await startTestNode({ name: "node-1", mesh: await joinNats(nats, "node") });
    const source = { package: await host.blobs.put(await packFolder(HOSTILE_FOLDER)) };
    const on = (name) =>
      moduleBehind((body, options) => host.requests.send({ tier: "node", name }, body, options), {
        name: "hostile",
        source,
      });
    const hooks = { call: async ({ input }) => input };
    const text = "x".repeat(16 * MiB);

    expect((await callTool(on("node-1"), "readVia", { tool: "a.b", input: { text } }, { hooks })).text === text).toBe(
      true,
    );
    expect(await failure(callTool(on("node-2"), "echo"))).toBeInstanceOf(UndeliveredError);
  });

  test("the self-test also runs with no agent", async () => {
    expect(await checkSandbox([scratchFolder()])).toMatchObject({
      holds: true,
      walls: expect.arrayContaining([{ name: "memory", holds: true }]),
    });
    expect(await checkSandbox(["/usr/share"])).toMatchObject({
      holds: false,
      problem: "a module could open /usr/share",
    });
  });
});

describe("a module's process", () => {
  test("serves one workspace, and is replaced for a new spec once its calls have ended", async () => {
    const node = await start();
    const pidOf = async (spec) => (await callTool(node.hostile(spec), "echo")).pid;
    const [first, again, other] = await Promise.all([pidOf(), pidOf(), pidOf({ workspace: "other" })]);
    expect([first === again, first === other]).toEqual([true, false]);

    await node.hostile({ limits: { openFiles: 99 } }).describe();
    await expect.poll(() => node.agent.status().modules.map(({ pid }) => pid)).toEqual([first, other]);
    const slow = callTool(node.hostile(), "echo", { waitMs: 700 });
    expect(await pidOf({ grants: { memory: true } })).not.toBe(first);
    expect(await slow).toMatchObject({ pid: first });
    await expect.poll(() => [first, other].map(isAlive)).toEqual([false, true]);
  });

  test("is stopped when idle, not while it works, and started by the next call", async () => {
    const node = await start();
    const hostile = node.hostile({ limits: { idleMs: 50 } });
    const { pid } = await callTool(hostile, "echo", { waitMs: 200 });
    await expect.poll(() => [isAlive(pid), node.agent.status().modules]).toEqual([false, []]);
    expect((await callTool(hostile, "echo")).pid).not.toBe(pid);
  });

  test("survives a deadline that it heeds, and a drain lets open calls finish", async () => {
    const node = await start();
    const hostile = node.hostile();
    const { pid } = await callTool(hostile, "echo");
    await expect(callTool(hostile, "echo", { waitMs: 9000 }, { deadline: Date.now() + 50 })).rejects.toMatchObject({
      code: "timeout",
    });
    const open = callTool(hostile, "echo", { waitMs: 200 });
    const endless = failure(callTool(hostile, "echo", { waitMs: 20_000 }));
    await expect.poll(() => node.agent.status().load).toBe(2);

    const drained = node.agent.drain(1000);
    expect(await failure(callTool(hostile, "echo"))).toBeInstanceOf(UndeliveredError);
    expect(await open).toMatchObject({ pid });
    expect(await endless).toMatchObject({ code: "outcome_unknown", message: expect.stringContaining("shut down") });
    await drained;
    expect(isAlive(pid)).toBe(false);
  });

  test("that misbehaves fails its own calls with the cause, and nothing else", async () => {
    const node = await start();
    const neighbour = node.hostile({ workspace: "other" });
    const { pid } = await callTool(neighbour, "echo");
    const causes = {
      exit: "crashed with exit code 3",
      crash: "crashed with exit code 1: RangeError: out of luck",
      floodLog: "flooding its log",
      floodOutput: "flooding its log",
      garbageBytes: "sending malformed data",
      garbageReply: "sending malformed data",
    };
    for (const [how, cause] of Object.entries(causes)) {
      const error = await failure(callTool(node.hostile(), "misbehave", { how }));
      expect([error.code, error.message], how).toEqual(["outcome_unknown", expect.stringContaining(cause)]);
      expect(await callTool(node.hostile(), "echo", { text: "back" })).toMatchObject({ text: "back" });
    }
    const hanging = failure(callTool(node.hostile(), "misbehave", { how: "hang" }, { deadline: Date.now() + 100 }));
    expect(await hanging).toMatchObject({ code: "timeout" });
    await expect(callTool(node.hostile(), "echo")).rejects.toThrow("it hung: misbehave ignored its cancellation");
    expect(await callTool(neighbour, "echo")).toMatchObject({ pid });
  });

  test("that dies loses only the calls that it had started", async () => {
    const hostile = (await start()).hostile();
    const { pid } = await callTool(hostile, "echo");
    const started = Array.from({ length: 7 }, () => failure(callTool(hostile, "echo", { waitMs: 9000 })));
    const [fatal, waiting] = [failure(callTool(hostile, "misbehave", { how: "exit" })), callTool(hostile, "echo")];
    expect((await Promise.all([...started, fatal])).map(({ code }) => code)).toEqual(Array(8).fill("outcome_unknown"));
    expect((await waiting).pid).not.toBe(pid);
  });

  test("that cannot start says why, and is tried less and less often", async () => {
    const node = await start();
    const sources = {
      "let x = (": "SyntaxError: Error transforming module.ts",
      "export {}": "exited without calling module.run()",
      [GREET.replace('id: "greet"', 'id: "No!"')]: "its declaration is wrong at id",
    };
    for (const [source, cause] of Object.entries(sources)) {
      const error = await failure(callTool(await node.written("broken", { "module.ts": source }), "greet"));
      expect([error.constructor, error.message]).toEqual([UndeliveredError, expect.stringContaining(cause)]);
    }
    await expect(node.module({ name: "nothing" }).describe()).rejects.toThrow("has no built-in nothing");
    const lost = node.module({ name: "lost", source: { package: "0".repeat(64) } });
    for (let attempt = 0; attempt < 6; attempt++)
      await expect(callTool(lost, "greet")).rejects.toThrow(/is not stored[^(]*$/);
    await expect(callTool(lost, "greet")).rejects.toThrow("is tried again in 2 s");
    expect(node.agent.status().modules.at(-1)).toMatchObject({ name: "lost", health: "failing", failures: 6 });
  });
});

describe("grants", () => {
  test("a module that asks for more than it is given is described, but refused by the grant's name", async () => {
    const node = await start();
    const files = {
      "module.ts": GREET.replace('id: "greet",', 'id: "greet", grants: { files: [{ name: "docs", write: true }] },'),
    };
    const docs = { name: "docs", path: scratchFolder() };
    const short = await node.written("greet", files, { grants: { files: [docs] } });
    expect(await short.describe()).toMatchObject({ grants: { files: [{ name: "docs" }] } });
    expect(await failure(callTool(short, "greet"))).toMatchObject({
      code: "denied",
      message: expect.stringContaining("files: docs (write)"),
    });
    const whole = await node.written("greet", files, { grants: { files: [{ ...docs, write: true }] } });
    expect(await callTool(whole, "greet", { name: "Ann" })).toEqual({ text: "Hello, Ann" });
  });

  test("no directory may overlap a protected path or pcx's own code, nor come by a module's link", async () => {
    const root = folderWith({ "data/keys/key": "", "site/pcx.yaml": "", "docs/page": "" });
    const at = (path) => join(root, path);
    symlinkSync(at("data"), at("alias"));
    symlinkSync(at("docs"), at("planted"));
    if (process.getuid() === 0) lchownSync(at("planted"), 65_534, 65_534);
    const node = await start({ protectedPaths: [at("data"), at("site/pcx.yaml"), at("docs-later/key")] });
    const granting = (path) => node.hostile({ grants: { files: [{ name: "d", path, write: true }] } }).describe();

    for (const path of [root, at("data"), at("data/keys"), at("site"), at("alias"), "/", "/proc", CODE_ROOT]) {
      await expect(granting(path), path).rejects.toThrow("which is protected");
    }
    await expect(granting(at("planted"))).rejects.toThrow("a link that a module could have made");
    await expect(granting(at("absent"))).rejects.toThrow("does not exist");
    expect(await granting(at("docs"))).toMatchObject({ id: "hostile" });
  });
});
