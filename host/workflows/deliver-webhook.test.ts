import { randomBytes } from "node:crypto";
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { blockIn, blocksIn, commandsIn, follow, ROOT, readPage } from "../../testkit/manual.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { launch, launchPcx, whenReady } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";

const GUIDE = "docs/guides/webhooks.md";
const said = (words) => ({ code: 0, stdout: expect.stringMatching(words) });

// In a network of its own, the guide keeps its ports.
testInNamespace("every command of the guide to webhooks does what its page says", [], async () => {
  const cwd = scratchFolder();
  const shell = { cwd, env: { HOOK_SECRET: `whsec_${randomBytes(32).toString("base64")}` } };
  symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"));
  writeFileSync(join(cwd, "receiver.mjs"), blockIn(GUIDE, "Start a receiver", "js"));
  writeFileSync(join(cwd, "pcx.yaml"), blockIn(GUIDE, "Start pcx", "yaml"));
  writeFileSync(join(cwd, "deliver-webhook.yaml"), readPage("examples/workflows/deliver-webhook.yaml"));
  const receiver = launch(process.execPath, ["receiver.mjs"], shell);
  await whenReady(launchPcx(["up", "--json"], shell));
  await expect.poll(() => fetch("http://127.0.0.1:9001/").then(({ status }) => status)).toBe(401);

  const headings = ["Add the workflow", "Send an event"];
  expect(blocksIn(readPage(GUIDE), "sh")).toHaveLength(headings.length);
  const commands = headings.flatMap((heading) => commandsIn(GUIDE, heading));
  expect(await follow(commands, shell)).toMatchObject(
    ["apr_", "approved", /^pcx_/, "ended as succeeded", "succeeded"].map(said),
  );
  expect((await receiver.stop()).stdout).toMatch(/^503 order.paid (\S+)\n204 order.paid \1\n$/);
});
