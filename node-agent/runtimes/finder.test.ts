import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { needs } from "../../testkit/needs.ts";
import { findTool } from "../../testkit/runtimes.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { Runtimes } from "./finder.ts";

test("a missing runtime is one line on how to get it, and is found once it is there", async () => {
  needs("deno");
  const PATH = scratchFolder();
  const runtimes = new Runtimes({ PATH });
  await runtimes.look();
  const missing =
    "Deno 2.9 or later is not installed; get it with `npm install --global deno`, or set PCX_DENO to its path";
  expect(runtimes.report()).toEqual({
    deno: { missing },
    python: { missing: expect.stringMatching(/^CPython 3\.11 .*uv python install.*$/) },
  });
  await expect(runtimes.get("deno")).rejects.toMatchObject({ code: "unavailable", message: missing });

  symlinkSync(findTool("deno"), join(PATH, "deno"));
  await expect.poll(() => runtimes.report().deno).toEqual({ version: expect.stringMatching(/^\d/) });
});

test("a free-threaded Python is preferred, unless another is named", async () => {
  needs("python3.14t", "python3.11");
  const python = async (environment) => {
    const runtimes = new Runtimes({ PATH: process.env.PATH, PCX_DENO: "/nowhere", ...environment });
    await runtimes.look();
    return runtimes.report().python;
  };
  expect(await python({})).toMatchObject({ freeThreaded: true, markers: { sys_platform: "linux" } });
  expect(await python({ PCX_PYTHON: findTool("python3.11", "python3") })).toMatchObject({ freeThreaded: false });
  expect(await python({ PCX_PYTHON: "/nowhere" })).toEqual({
    missing: expect.stringContaining("PCX_PYTHON names /nowhere"),
  });
});

test("one that is too old is named", async () => {
  const old = join(scratchFolder(), "deno");
  writeFileSync(old, `#!/bin/sh\necho '{ "version": "2.1.4", "program": "${old}" }'`, { mode: 0o755 });
  await expect(new Runtimes({ PCX_DENO: old }).get("deno")).rejects.toThrow(`(${old}: it is Deno 2.1.4)`);
});
