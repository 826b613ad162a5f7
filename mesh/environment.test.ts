import { expect, test } from "vitest";
import { launch } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";

function runAfterOpening(ending: string) {
  const script = `
    import { openEnvironment } from "${new URL("../dist/mesh/environment.js", import.meta.url)}";
    const environment = await openEnvironment(process.argv[1]);
    const things = environment.json("things");
    const write = () => environment.write(() => things.putSync("a", 1));
    const midWrite = (end) => (write(), setImmediate(() => (Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100), end())));
    ${ending}`;
  return launch(process.execPath, ["--input-type=module", "-e", script, scratchFolder()]).exited;
}

test("a process that exits or crashes in the middle of a write does end, and one that has written keeps its status", async () => {
  const endings = [
    "midWrite(process.exit)",
    "midWrite(() => { throw new Error(['a', 'bug'].join(' ')); })",
    "await write(); process.exit(3)",
  ];
  expect(await Promise.all(endings.map(runAfterOpening))).toMatchObject([
    { code: null },
    { code: null, stderr: expect.stringContaining("a bug") },
    { code: 3 },
  ]);
});
