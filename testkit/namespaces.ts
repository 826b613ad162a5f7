/** Tests that need a network of their own, such as one where a public address is a server that they started. */
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import type { JsonTestResults } from "vitest/reporters";
import { needs } from "./needs.ts";
import { launch } from "./pcx.ts";
import { scratchFolder } from "./scratch.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
/** Longer than the inner run's own, so that it is the one to say what hung. */
const TIMEOUT_MS = 360_000;
const WAYS_IN = [["--net"], ["--user", "--map-root-user", "--net"]];

const currentNetwork = (): string => readlinkSync("/proc/self/ns/net");

/**
 * Runs the test again in a new network namespace, which has only loopback, holding these addresses too. No packet can
 * leave it. The body uses the rest of testkit as any test does. Where no namespace can be made, it is skipped.
 */
export function testInNamespace(name: string, addresses: readonly string[], body: () => Promise<void>): void {
  const outer = process.env.OUTER_NETWORK;
  if (outer && outer !== currentNetwork()) {
    test(name, body);
    return;
  }

  test(name, { timeout: TIMEOUT_MS }, async ({ task, skip }) => {
    needs("network namespaces", "ip");
    const { args, obstacles } = findWayIn(addresses);
    if (!args) return skip(`needs a network namespace with its own addresses: ${obstacles.join("; ")}`);

    const report = join(scratchFolder(), "report.json");
    const vitest = [process.execPath, "node_modules/vitest/vitest.mjs", "run", task.file.filepath];
    const only = ["--testNamePattern", `${name.replace(/\W/g, "\\$&")}$`];
    const options = [`--mode=${process.env.MODE}`, "--reporter=json", `--outputFile=${report}`];
    const env = { OUTER_NETWORK: currentNetwork() };
    const { code, stderr } = await launch("unshare", [...args, ...vitest, ...only, ...options], { cwd: ROOT, env })
      .exited;
    if (!existsSync(report)) throw new Error(`the test did not run in its namespace: ${stderr}`);

    const { testResults, numPassedTests }: JsonTestResults = JSON.parse(readFileSync(report, "utf8"));
    const failures = testResults.flatMap((file) => file.assertionResults.flatMap((one) => one.failureMessages ?? []));
    if (failures.length > 0) throw new Error(failures.join("\n"));
    expect({ code, numPassedTests }, stderr).toEqual({ code: 0, numPassedTests: 1 });
  });
}

/** The arguments for `unshare` that go before a command. */
function findWayIn(addresses: readonly string[]): { args?: string[]; obstacles: string[] } {
  const setUp = [
    'PATH="$PATH:/usr/sbin:/sbin"',
    "ip link set lo up",
    ...addresses.map((address) => `ip address add ${address} dev lo ${address.includes(":") ? "nodad" : ""}`),
    'exec "$@"',
  ];
  const obstacles: string[] = [];
  for (const flags of WAYS_IN) {
    const args = [...flags, "sh", "-ec", setUp.join("\n"), "sh"];
    const { status, error, stderr } = spawnSync("unshare", [...args, "true"], { encoding: "utf8" });
    if (status === 0) return { args, obstacles };
    obstacles.push(`unshare ${flags.join(" ")} gave "${error?.message ?? stderr.trim()}"`);
  }
  return { obstacles };
}
