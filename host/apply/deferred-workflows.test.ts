import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { startFleet } from "../../testkit/fleet.ts";
import { scratchFolder } from "../../testkit/scratch.ts";

const greet = { path: fileURLToPath(new URL("../../examples/modules/greet", import.meta.url)) };

/** A host starts on a file whose workflow needs a node, an empty file is applied, and then the node comes. */
async function applyBeforeTheNode({ dry }: { dry: boolean }) {
  const fleet = await startFleet();
  const folder = scratchFolder();
  writeFileSync(join(folder, "hi.yaml"), "{ name: hi, steps: { greet: { tool: greet.greet, with: { name: Ada } } } }");
  const { owner } = await fleet.host({ folder, config: { modules: { greet }, workflows: ["hi.yaml"] } });
  expect(await owner.workflows.list()).toEqual([]);
  await owner.apply({}, { dry });
  await fleet.node("node-1");
  return owner.workflows;
}

test("a host's own file adds its workflows once a node comes, unless a newer file was applied", async () => {
  const replaced = await applyBeforeTheNode({ dry: false });
  const kept = await applyBeforeTheNode({ dry: true });
  // The first host has had its node for longer.
  await expect.poll(() => kept.list()).toMatchObject([{ name: "hi" }]);
  expect(await replaced.list()).toEqual([]);
});
