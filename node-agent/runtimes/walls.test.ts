// A custom module gets less than a built-in one. Each attempt is aimed at a file or a server of the test's own.
import { once } from "node:events";
import { chmodSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { openFolder } from "../../testkit/modules.ts";
import { needs } from "../../testkit/needs.ts";
import { ACCOUNTS, type AgentProcess, type Installation, installNodeAgent } from "../../testkit/node-agent-process.ts";
import { evaluate, evaluator, packageOf, shareRuntimes, tarballOf, wheelOf } from "../../testkit/runtimes.ts";

const USE_HTTP = /has no network: add post-cortex\.http to its uses, and call ctx\.host\.call\("http\.request"/;
const PYTHON_HEAD = "import ctypes, os, socket, subprocess, threading, tiny, urllib.request\nlibc = ctypes.CDLL(None)";

let runtimes: ReturnType<typeof shareRuntimes>;
let connections = 0;
const server = createServer((socket) => {
  connections++;
  socket.end("HTTP/1.1 204 No Content\r\n\r\n");
});
const port = () => server.address().port;

beforeAll(async () => {
  runtimes = shareRuntimes();
  await once(server.listen(0, "127.0.0.1"), "listening");
  expect((await fetch(`http://127.0.0.1:${port()}`)).status).toBe(204);
  connections = 0;
});
afterAll(() => {
  runtimes.remove();
  server.close();
});

/** A file that only the sandbox keeps anyone from. */
function openFile() {
  const folder = openFolder();
  const file = join(folder, "secret.json");
  writeFileSync(file, '"hunter2"');
  chmodSync(file, 0o666);
  return { folder, file };
}

describe.each(ACCOUNTS)("as %s", (account) => {
  let installation: Installation;
  let agent: AgentProcess;
  const start = async (runtime, files, dependency, more = {}) => {
    const dependencies = [
      {
        name: "tiny",
        version: "1.0.0",
        direct: true,
        file: "tiny-1.0.0-py3-none-any.whl",
        blob: agent.put(dependency),
      },
    ];
    return agent.module({
      name: runtime,
      source: { custom: agent.put(await packageOf(files)), runtime, dependencies },
      ...more,
    });
  };

  beforeAll(async () => {
    installation = installNodeAgent(account);
    agent = await installation.start({ environment: runtimes.environment });
  });
  afterAll(async () => {
    await agent?.stop();
    installation.remove();
  });

  test("Python computes and reads its own files, and the kernel refuses the rest", async () => {
    needs("python3.14t");
    const files = { ...evaluator("python", PYTHON_HEAD), "data.txt": "mine" };
    const module = await start("python", files, wheelOf({ "tiny.py": "N = 7" }));
    const { folder, file } = openFile();

    expect(await evaluate(module, "[open('data.txt').read(), tiny.N, libc.getpid() > 0]")).toEqual(["mine", 7, true]);
    for (const attempt of [
      `open('${file}').read()`,
      `open('${folder}/new', 'w')`,
      `os.listdir('${installation.home}')`,
      "open('module.py', 'a')",
      "open('new.py', 'w')",
      "open(tiny.__file__, 'a')",
      "os.remove(tiny.__file__)",
      "open(os.environ['TMPDIR'] + '/new', 'w')",
    ]) {
      expect(await evaluate(module, attempt), attempt).toContain("Permission denied");
    }
    expect(await evaluate(module, "'AGENT_SECRET' in os.environ")).toBe(false);

    expect(await evaluate(module, "socket.socket()")).toMatch(USE_HTTP);
    expect(await evaluate(module, `urllib.request.urlopen('http://127.0.0.1:${port()}')`)).toMatch(USE_HTTP);
    expect(await evaluate(module, "subprocess.run(['true'])")).toContain("starts no process");
    // Past Python's own refusals.
    expect(await evaluate(module, "[libc.socket(2, 1, 0), libc.socket(2, 2, 0), libc.fork()]")).toEqual([-1, -1, -1]);
    expect(await evaluate(module, "threading.Thread(target=int).start()")).toBe(null);
    expect([connections, readdirSync(folder)]).toEqual([0, ["secret.json"]]);

    expect(await evaluate(module, "len(b'x' * 100 * 2**20)")).toBe(100 * 2 ** 20);
    expect(await evaluate(module, "[[b'x' * 2**20 * n for n in [1] * 400], threading.Event().wait(9)][1]")).toMatch(
      /^outcome_unknown: .* stopped at its limit of 256 MB of memory/,
    );
  });

  test("Deno computes and reads its own files, and Deno and the kernel refuse the rest", async () => {
    needs("deno");
    const { folder, file } = openFile();
    // Deno asks no permission for an import that it can see in the source, so this one is left to the kernel.
    const head = `import tiny from "tiny"; globalThis.tiny = tiny;
      globalThis.load = () => import("${file}", { with: { type: "json" } });
      globalThis.loadOwn = () => import("./data.json", { with: { type: "json" } });`;
    const files = { ...evaluator("deno", head), "data.json": '"mine"' };
    const module = await start(
      "deno",
      files,
      tarballOf({ "package.json": "{}", "./package.json": "{}", "index.js": "module.exports = 7" }),
    );

    expect(await evaluate(module, "[Deno.readTextFileSync('data.json'), tiny]")).toEqual(['"mine"', 7]);
    expect(await evaluate(module, "loadOwn().then((own) => own.default)")).toBe("mine");
    expect(await evaluate(module, "load().then((other) => other.default)")).toMatch(/^internal: .*Permission denied/s);
    for (const attempt of [
      `Deno.readTextFileSync('${file}')`,
      `Deno.writeTextFileSync('${folder}/new', '')`,
      "Deno.writeTextFileSync('module.ts', '')",
      "Deno.removeSync('node_modules/tiny/index.js')",
      "Deno.makeTempFileSync()",
      `Deno.connect({ hostname: '127.0.0.1', port: ${port()} })`,
      "new Deno.Command('/bin/true').outputSync()",
      "Deno.dlopen('libc.so.6', {})",
    ]) {
      expect(await evaluate(module, attempt), attempt).toMatch(/Requires (read|write|net|run|ffi) access/);
    }
    expect(await evaluate(module, "Deno.env.has('AGENT_SECRET')")).toBe(false);
    expect(await evaluate(module, `fetch('http://127.0.0.1:${port()}')`)).toMatch(USE_HTTP);
    expect(await evaluate(module, "fetch('data:,inline').then((reply) => reply.text())")).toBe("inline");
    const status = readFileSync(`/proc/${await evaluate(module, "Deno.pid")}/status`, "utf8");
    expect(status).toMatch(/^NoNewPrivs:\s1\nSeccomp:\s2$/m);
    expect([connections, readdirSync(folder)]).toEqual([0, ["secret.json"]]);

    expect(await evaluate(module, "new Uint8Array(100 * 2 ** 20).fill(1).length")).toBe(100 * 2 ** 20);
    const stopped = /^outcome_unknown: .* stopped at its limit of 256 MB of memory/;
    const inBuffers = "globalThis.kept = new Uint8Array(400 * 2 ** 20).fill(1); new Promise(() => {})";
    expect(await evaluate(module, inBuffers)).toMatch(stopped);
    expect(await evaluate(module, "for (const kept = []; ; ) kept.push(Array(1e5).fill(0.5))")).toMatch(stopped);
  });

  test("a grant that a built-in could have is refused", async () => {
    const grants = { files: [{ name: "docs", path: openFolder() }] };
    const module = await start("python", evaluator("python"), wheelOf({ "tiny.py": "" }), { grants });
    expect(await evaluate(module, "1")).toMatch(/^denied: .* is given no files, processes or network/);
  });
});
