import { mkdir, readdir, writeFile } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { PcxError } from "../../proto/failure.ts";

const TEMPLATES = { typescript: typescriptFiles, python: pythonFiles };

interface Names {
  readonly id: string;
  /** The id as a folder and package of protobuf and Python, clear of their keywords and of Python's own modules. */
  readonly api: string;
}

export async function writeNewModule(
  dir: string,
  language: keyof typeof TEMPLATES,
): Promise<{ name: string; files: string[] }> {
  const id = basename(resolve(dir)).toLowerCase().replace(/[_. ]/g, "-");
  if (!/^[a-z][a-z0-9-]{0,63}$/.test(id))
    throw new PcxError(
      "invalid",
      `${id} cannot be a module's id; name the folder with a letter, then letters, digits or -`,
    );
  await mkdir(dir, { recursive: true });
  if ((await readdir(dir)).some((name) => !name.startsWith(".")))
    throw new PcxError("conflict", `${dir} is not empty, so nothing was written; name a new folder`);

  const names = { id, api: `${id.replaceAll("-", "_")}_api` };
  const files = { ...TEMPLATES[language](names), [`proto/${names.api}/v1/greeter.proto`]: protoFile(names) };
  const paths: string[] = [];
  for (const [name, text] of Object.entries(files)) {
    const path = join(dir, name);
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, text);
    paths.push(path);
  }
  return { name: id, files: paths };
}

function protoFile({ api }: Names): string {
  return `syntax = "proto3";

package ${api}.v1;

service Greeter {
  // Greets someone by name.
  rpc Greet(GreetRequest) returns (GreetResponse);
}

message GreetRequest {
  // Who is greeted.
  string name = 1;
}

message GreetResponse {
  string text = 1;
}
`;
}

function pythonFiles({ id, api }: Names): Record<string, string> {
  return {
    "module.py": `from pcx_module import Context, Effect, Module
from ${api}.v1 import greeter_pb2 as pb

module = Module(id="${id}", version="0.1.0", proto="${api}/v1/greeter.proto", description="Says hello.")


@module.tool("/${api}.v1.Greeter/Greet", effect=Effect.READ)
async def greet(ctx: Context, request: pb.GreetRequest) -> pb.GreetResponse:
    return pb.GreetResponse(text=f"Hello, {request.name}")


module.run()
`,
    "tests/test_module.py": `import unittest

from module import module
from pcx_module.testing import FakeHost


class GreetTest(unittest.IsolatedAsyncioTestCase):
    async def test_greets_by_name(self):
        reply = await FakeHost(module).call("greet", {"name": "Ada"})
        self.assertEqual(reply.text, "Hello, Ada")
`,
  };
}

function typescriptFiles({ id, api }: Names): Record<string, string> {
  return {
    "module.ts": `import { Effect, Module } from "@post-cortex/module";

export const module = new Module({
  id: "${id}",
  version: "0.1.0",
  proto: "${api}/v1/greeter.proto",
  description: "Says hello.",
});

module.tool<{ name: string }>("/${api}.v1.Greeter/Greet", { effect: Effect.READ }, async (_ctx, { name }) => ({
  text: \`Hello, \${name}\`,
}));

module.run();
`,
    "tests/module_test.ts": `import assert from "node:assert/strict";
import { FakeHost } from "@post-cortex/module/testing";
import { module } from "../module.ts";

Deno.test("greets by name", async () => {
  const reply = await new FakeHost(module).call("greet", { name: "Ada" });
  assert.equal(reply.text, "Hello, Ada");
});
`,
  };
}
