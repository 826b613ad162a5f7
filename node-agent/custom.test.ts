import { gzipSync } from "node:zlib";
import { Header } from "tar";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { declarationHash } from "../proto/module/trial.ts";
import { MiB } from "../proto/units.ts";
import { callTool } from "../testkit/module-calls.ts";
import { needs } from "../testkit/needs.ts";
import { type SharedNode, startSharedNode } from "../testkit/node-agent.ts";
import { evaluate, evaluator, packageOf, tarballOf, wheelOf } from "../testkit/runtimes.ts";

const GREET_PROTO = `syntax = "proto3";
package example.greet.v1;
service Greeter { rpc Greet(GreetRequest) returns (GreetResponse); }
message GreetRequest { string name = 1; }
message GreetResponse { string text = 1; }`;

const GREET_PY = `from pcx_module import Module, Effect
from greet.v1 import greet_pb2 as pb

module = Module(id="greet-py", version="0.1.0", proto="greet/v1/greet.proto", description="Says hello.", uses=["post-cortex.memory"])

@module.tool("/example.greet.v1.Greeter/Greet", name="greet", effect=Effect.WRITE)
async def greet(ctx, request: pb.GreetRequest) -> pb.GreetResponse:
    return pb.GreetResponse(text=f"Hello, {request.name}")

module.run()
`;
const GREET = { "module.py": GREET_PY, "proto/greet/v1/greet.proto": GREET_PROTO };

let node: SharedNode;
let count = 0;

beforeAll(async () => {
  node = await startSharedNode();
});
afterAll(() => node.agent.drain(0));

async function custom(runtime, files, more = {}, on = node) {
  needs(runtime === "python" ? "python3.14t" : "deno");
  const source = { custom: on.put(await packageOf(files)), runtime, dependencies: [], ...more };
  return { ...on.module({ name: `m${++count}`, source }), name: `m${count}`, source };
}

function dependency(name, archive, more = {}) {
  return { name, version: "1.0.0", file: `${name}-1.0.0-py3-none-any.whl`, blob: node.put(archive), ...more };
}

/** A gzipped tar of one file, which holds zeros. Gzip members may follow one another, so a large one costs little. */
function tarOf(path, megabytes = 0) {
  const block = Buffer.alloc(512);
  new Header({ path, type: "File", mode: 0o644, size: megabytes * MiB }).encode(block);
  return Buffer.concat([gzipSync(block), ...Array(megabytes + 1).fill(gzipSync(Buffer.alloc(MiB)))]);
}

describe("packages", () => {
  test("message code is generated from the proto, whatever the package holds in its place", async () => {
    const module = await custom("python", { ...GREET, "greet/v1/greet_pb2.py": "raise SystemExit('stale')" });
    expect(await callTool(module, "greet", { name: "Ada" })).toEqual({ text: "Hello, Ada" });
  });

  test("of a package's wheels, the one for this Python is taken", async () => {
    const wheel = (tags) =>
      dependency("tiny", wheelOf({ "tiny-1.0.0.data/purelib/tiny.py": `TAGS = "${tags}"` }), {
        file: `tiny-1.0.0-${tags}.whl`,
      });
    const dependencies = ["cp314-cp314-any", "py3-none-any", "cp314-cp314t-any", "cp314-cp314t-win_amd64"].map(wheel);
    const files = evaluator("python", "import tiny");
    expect(await evaluate(await custom("python", files, { dependencies }), "tiny.TAGS")).toBe("cp314-cp314t-any");
    expect(await evaluate(await custom("python", files, { dependencies: dependencies.slice(0, 1) }), "1")).toMatch(
      /^unavailable: .* none of its wheels of tiny fits this node's free-threaded Python 3\.14/,
    );
  });

  test("each npm package gets the versions that the lock file gives it, however it is imported", async () => {
    const npm = (name, version, files, more) =>
      dependency(
        name,
        tarballOf({ "package.json": JSON.stringify({ name, version, scripts: { install: "exit 1" } }), ...files }),
        { version, ...more },
      );
    const dependencies = [
      npm(
        "@s/top",
        "1.2.0",
        { "index.js": "module.exports = require('leaf')", "more.js": "module.exports = 'more'" },
        { direct: true, needs: { leaf: "leaf@1.0.0" } },
      ),
      npm("leaf", "1.0.0", { "index.js": "module.exports = 1" }),
      npm("leaf", "2.0.0", { "index.js": "module.exports = 2" }, { direct: true }),
    ];
    const head = `import a from "npm:@s/top@^1"; import b from "npm:leaf@2"; import c from "alias"; import d from "alias/more.js";
      import e from "@/own.ts"; globalThis.got = [a, b, c, d, e];`;
    const imports = { alias: "npm:@s/top@^1", "@/": "./lib/", "@post-cortex/module": "npm:@post-cortex/module@9" };
    const files = {
      ...evaluator("deno", head),
      "deno.json": `\uFEFF${JSON.stringify({ imports })}`,
      "lib/own.ts": "export default 'own'",
    };
    expect(await evaluate(await custom("deno", files, { dependencies }), "got")).toEqual([1, 2, 1, "more", "own"]);
    await expect((await custom("deno", files)).trial()).rejects.toThrow("@s/top");
  });

  test("a changed byte in the package or in a dependency is refused", async () => {
    const dependencies = [dependency("tiny", wheelOf({ "tiny.py": "N = 7" }))];
    const start = () => custom("python", evaluator("python", "import tiny"), { dependencies });
    const flip = (hash) => {
      node.blobs.get(hash)[4] ^= 1;
    };
    expect(await evaluate(await start(), "tiny.N")).toBe(7);

    const changed = await start();
    flip(changed.source.custom);
    expect(await evaluate(changed, "tiny.N")).toMatch(/^denied: .* its package does not match its hash/);
    flip(dependencies[0].blob);
    expect(await evaluate(await start(), "tiny.N")).toMatch(
      /^denied: .* dependency tiny 1\.0\.0 does not match its hash/,
    );
  });

  test("an archive that unpacks past a limit, or outside its folder, is refused", async () => {
    const outcome = async (runtime, archive) =>
      evaluate(await custom(runtime, evaluator(runtime), { dependencies: [dependency("big", archive)] }), "1");
    const wheel = wheelOf({ "aa/big.bin": Buffer.alloc(MiB) });
    const claiming = (bytes) => {
      const changed = Buffer.from(wheel);
      changed.writeUInt32LE(bytes, changed.lastIndexOf("PK\x01\x02") + 24);
      return changed;
    };
    expect(await outcome("python", claiming(MiB))).toBe(1);
    expect(await outcome("python", claiming(300 * MiB))).toMatch(
      /^too_large: .* past the limit of 256 MB for one file/,
    );
    expect(await outcome("python", claiming(10))).toMatch(/^invalid: .* cannot be unpacked: too many bytes/);
    const climbing = Buffer.from(wheel.toString("latin1").replaceAll("aa/", "../"), "latin1");
    expect(await outcome("python", climbing)).toMatch(/^invalid: .* cannot be unpacked: invalid relative path/);

    expect(await outcome("deno", tarOf("package/big.bin", 1))).toBe(1);
    expect(await outcome("deno", tarOf("package/big.bin", 257))).toMatch(/^too_large: .* 256 MB for one package/);
    expect(await outcome("deno", tarOf("package/../../x"))).toMatch(/^invalid: .* leads out of it/);

    const source = { custom: node.put(tarOf("module.py", 65)), runtime: "python", dependencies: [] };
    expect(await evaluate(node.module({ name: "big", source }), "1")).toMatch(/^too_large: .* 64 MB unpacked/);
  });

  test("a module that declares one thing when installed and another when started is refused", async () => {
    const changing = { ...GREET, "module.py": `import os\n${GREET_PY.replace('"Says hello."', "str(os.getpid())")}` };
    const installed = async (files) => {
      const { declaration } = await (await custom("python", files)).trial();
      return custom("python", files, { declared: declarationHash(declaration) });
    };
    expect(await callTool(await installed(GREET), "greet")).toEqual({ text: "Hello, " });
    await expect(callTool(await installed(changing), "greet")).rejects.toThrow(
      "something other than what was approved",
    );
  });
});

describe("the trial", () => {
  const pythonTest = (text) => `import unittest
from greet.v1 import greet_pb2 as pb
from module import module
from pcx_module.testing import FakeHost

class Greeting(unittest.IsolatedAsyncioTestCase):
    async def test_greets(self):
        reply = await FakeHost(module).call("greet", pb.GreetRequest(name="Ada"))
        self.assertEqual(reply, pb.GreetResponse(text="${text}"))
`;
  const denoTest = (value) => `import assert from "node:assert/strict";
import { FakeHost } from "@post-cortex/module/testing";
import { module } from "../module.ts";

Deno.test("asks memory", async () => {
  const host = new FakeHost(module, { tools: { "memory.get": ({ key }) => ({ key }) } });
  assert.deepEqual(await host.call("run", { code: "ctx.host.call('memory.get', { key: 1 })" }), { value: { key: ${value} } });
  assert.deepEqual(host.calls, [["memory.get", { key: 1 }]]);
  await assert.rejects(host.call("run", { code: "ctx.host.call('mail.send')" }), { kind: "not_found" });
  await assert.rejects(fetch("http://127.0.0.1:0"), /has no network/);
});`;
  const testsOf = async (runtime, files, on = node) => (await (await custom(runtime, files, {}, on)).trial()).tests;

  test("gives the declaration and runs unittest", async () => {
    const trial = await (await custom("python", GREET)).trial();
    expect(trial).toMatchObject({
      declaration: { id: "greet-py", tools: [{ name: "greet" }] },
      tests: { status: "none" },
    });
    const withTest = (code) => testsOf("python", { ...GREET, "tests/test_greet.py": code });
    expect(await withTest(pythonTest("Hello, Ada"))).toEqual({
      status: "passed",
      output: expect.stringContaining("Ran 1 test"),
    });
    expect(await withTest(pythonTest("Bye"))).toEqual({
      status: "failed",
      output: expect.stringContaining("text='Hello, Ada'"),
    });
    expect(await withTest("def test_it(): assert False")).toEqual({
      status: "failed",
      output: expect.stringContaining("no test that unittest finds"),
    });
  });

  test("runs deno test", async () => {
    const withTest = (code) => testsOf("deno", { ...evaluator("deno"), "tests/run_test.ts": code });
    expect(await withTest(denoTest(1))).toEqual({ status: "passed", output: expect.stringContaining("1 passed") });
    expect(await withTest(denoTest(2))).toEqual({
      status: "failed",
      output: expect.stringContaining("AssertionError"),
    });
  });

  test("a module that does not start is refused, with what it printed", async () => {
    const refusal = async (runtime, files) =>
      (await custom(runtime, files)).trial().catch(({ code, message }) => `${code}: ${message}`);
    expect(await refusal("python", evaluator("python", "import numpy"))).toMatch(
      /^invalid: .*No module named 'numpy'.*module\.py", line 1/s,
    );
    expect(await refusal("deno", evaluator("deno", "throw new Error('oops')"))).toMatch(
      /^invalid: .*oops.*module\.ts:1/s,
    );
    expect(await refusal("python", { ...GREET, "proto/greet/v1/greet.proto": 'import "../../secret.proto";' })).toMatch(
      /^invalid: .* cannot read \.\.\/\.\.\/secret\.proto: there is no such file in proto\//,
    );
  });

  test("tests that outgrow their memory or their time fail, and say so", async () => {
    const greedy = "import time\nkept = b'x' * 400 * 2**20\ntime.sleep(9)";
    expect(await testsOf("python", { ...GREET, "tests/test_it.py": greedy })).toEqual({
      status: "failed",
      output: expect.stringContaining("stopped at its limit of 256 MB of memory"),
    });
    const hasty = await startSharedNode({ trialMs: 4000 });
    const endless = { ...GREET, "tests/test_it.py": "import time\ntime.sleep(600)" };
    expect(await testsOf("python", endless, hasty).finally(() => hasty.agent.drain(0))).toEqual({
      status: "failed",
      output: expect.stringContaining("a trial may take 4 s"),
    });
  });
});

describe("cores", () => {
  // Each call blocks its thread until the other has arrived, so one thread would never finish.
  test("two calls of free-threaded Python compute at once", async () => {
    const module = await custom("python", evaluator("python", "import threading\nboth = threading.Barrier(2)"));
    const arrivals = await Promise.all([1, 2].map(() => evaluate(module, "both.wait(10)")));
    expect(arrivals.sort()).toEqual([0, 1]);
  });

  test("its threads do not fight over constants, in the module or in what it imports", async () => {
    const files = { ...evaluator("python", "import sys, other\nN = 1_000_003"), "other.py": "N = 1_000_033" };
    const free = "[sys._is_immortal(number) for number in (N, other.N, N + 1)]";
    expect(await evaluate(await custom("python", files), free)).toEqual([true, true, false]);
  });

  test("two calls on Deno's workers run on two threads", async () => {
    const files = evaluator("deno", 'import { threadId } from "node:worker_threads"; globalThis.thread = threadId;');
    const module = await custom("deno", {
      ...files,
      "module.ts": files["module.ts"].replace("proto:", "workers: 2, proto:"),
    });
    const threads = await Promise.all([1, 2].map(() => evaluate(module, "thread")));
    expect(threads.sort()).toEqual([1, 2]);
    expect(await evaluate(module, "fetch('http://127.0.0.1:0')")).toContain("has no network");
    expect(await evaluate(module, "for (const kept = []; ; ) kept.push(Array(1e5).fill(0.5))")).toContain(
      "256 MB of memory",
    );
  });

  test("the node says when a package turns the GIL back on", async () => {
    const module = await custom("python", evaluator("python", "import importlib.util, _testmultiphase"));
    const status = () => node.agent.status().modules.find(({ name }) => name === module.name);
    expect(await evaluate(module, "1")).toBe(1);
    expect(status().gilTurnedOn).toBeUndefined();
    // CPython ships this extension for its own tests. It does not say that it is safe without the GIL.
    const unsafe = "importlib.util.spec_from_file_location('_testmultiphase_null_slots', _testmultiphase.__file__)";
    expect(await evaluate(module, `bool(importlib.util.module_from_spec(${unsafe}))`)).toBe(true);
    expect(status().gilTurnedOn).toBe(true);
  });
});
