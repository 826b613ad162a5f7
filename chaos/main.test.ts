import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { needs } from "../testkit/needs.ts";
import { launch } from "../testkit/pcx.ts";
import { obstacleToSealing } from "./seal.ts";

const built = (file) => fileURLToPath(new URL(`../dist/chaos/${file}`, import.meta.url));

function orGone(read) {
  try {
    return read();
  } catch {
    return "";
  }
}

const childrenOf = (pid) => orGone(() => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8")).match(/\d+/g) ?? [];
const descendantsOf = (pid) => childrenOf(pid).flatMap((child) => [child, ...descendantsOf(child)]);
const commandOf = (pid) => orGone(() => readFileSync(`/proc/${pid}/cmdline`, "utf8"));
const namespaceOf = (pid) => orGone(() => readlinkSync(`/proc/${pid}/ns/pid`));

test("two runs go at once, and neither Ctrl-C nor a crash leaves anything behind", async (context) => {
  context.skip(obstacleToSealing() !== undefined, obstacleToSealing());
  needs("nats-server", "openssl");
  const runs = ["SIGINT", "SIGKILL"].map((signal) => ({ signal, ...launch(process.execPath, [built("main.js")]) }));
  const serversOf = ({ child }) => descendantsOf(child.pid).filter((pid) => commandOf(pid).includes("nats-server"));
  await expect.poll(() => runs.map((run) => serversOf(run).length), { timeout: 45_000 }).toEqual([3, 3]);
  const namespaces = new Set(runs.flatMap(serversOf).map(namespaceOf));
  expect(namespaces.size).toBe(2);
  const started = runs.flatMap(({ child }) => descendantsOf(child.pid));
  expect(readdirSync("/run")).not.toContain("chaos");

  await Promise.all(runs.map(({ stop, signal }) => stop(signal)));
  await expect.poll(() => started.filter(commandOf)).toEqual([]);
});
