/** Custom modules for tests of a node, and the archives that they depend on. */
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { create } from "tar";
import { packFiles } from "../files/module-package.ts";
import { failureOf } from "../proto/failure.ts";
import { CUSTOM_ENTRY_FILES, type RuntimeName } from "../proto/module/runtimes.ts";
import { callTool, folderWith } from "./module-calls.ts";
import { has, needs } from "./needs.ts";
import type { RemoteModule } from "./node-agent.ts";

export type Files = Readonly<Record<string, string | Uint8Array>>;

/** The first of these names on the PATH, which setup.ts begins with `.tools/`. */
export function findTool(...names: string[]): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!found) throw new Error(`${names[0]} is missing; run bash testkit/get-tools.sh`);
  return realpathSync(found);
}

export function packageOf(files: Files): Promise<Uint8Array> {
  const listed = Object.entries(files).map(([path, content]) => {
    const bytes = Buffer.from(content);
    return { path, size: bytes.length, read: () => bytes };
  });
  return packFiles(listed, "the test's module");
}

export function wheelOf(files: Files): Buffer {
  needs("python3.14t");
  const folder = folderWith(files);
  const tops = new Set(Object.keys(files).map((path) => path.replace(/\/.*/, "")));
  execFileSync(findTool("python3.14t"), ["-m", "zipfile", "--create", "out.whl", ...tops], { cwd: folder });
  return readFileSync(join(folder, "out.whl"));
}

export function tarballOf(files: Files): Buffer {
  const cwd = folderWith(files);
  const file = join(cwd, "out.tgz");
  create({ cwd, file, prefix: "package", gzip: true, sync: true }, Object.keys(files));
  return readFileSync(file);
}

const TOOLS_PROTO = `syntax = "proto3";
import "google/protobuf/struct.proto";
service Tools { rpc Run(google.protobuf.Struct) returns (google.protobuf.Struct); }`;

/** A module whose one tool, `run`, evaluates its argument `code` and gives `{ value }`. `head` comes first in it. */
export function evaluator(runtime: RuntimeName, head = ""): Files {
  const python = `${head}
from pcx_module import Effect, Module
module = Module(id="test", version="1.0.0", proto="tools.proto")
@module.tool("/Tools/Run", effect=Effect.READ)
async def run(ctx, request):
    return {"value": eval(request["code"])}
module.run()`;
  const typescript = `${head}
import { Effect, Module } from "@post-cortex/module";
export const module = new Module({ id: "test", version: "1.0.0", proto: "tools.proto" });
module.tool("/Tools/Run", { effect: Effect.READ }, async (ctx, { code }) => ({ value: await eval(code) }));
module.run();`;
  return {
    "proto/tools.proto": TOOLS_PROTO,
    [CUSTOM_ENTRY_FILES[runtime]]: runtime === "python" ? python : typescript,
  };
}

/** The value, or the failure as `CODE: DETAIL`. */
export function evaluate(module: RemoteModule, code: string): Promise<unknown> {
  return callTool(module, "run", { code }).then(
    ({ value }) => value,
    (error: unknown) => `${failureOf(error).code}: ${failureOf(error).detail}`,
  );
}

/** Deno and Python where any account can run them, since the checkout may lie in a home that it cannot enter. */
export function shareRuntimes(): { readonly environment: Record<string, string>; remove(): void } {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "pcx-test-runtimes-")));
  chmodSync(folder, 0o755);
  const share = (source: string, name: string): string => {
    const linkOrCopy = 'cp -al "$1" "$2" 2>/dev/null || { rm -rf "$2"; cp -a "$1" "$2"; }';
    execFileSync("sh", ["-c", linkOrCopy, "sh", source, join(folder, name)]);
    return join(folder, name);
  };
  const environment: Record<string, string> = {};
  if (has("deno")) environment.PCX_DENO = share(findTool("deno"), "deno");
  if (has("python3.14t")) {
    const python = findTool("python3.14t");
    environment.PCX_PYTHON = join(share(join(python, "../.."), "python"), "bin", basename(python));
  }
  return { environment, remove: () => rmSync(folder, { recursive: true }) };
}
