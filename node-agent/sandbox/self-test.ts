import { chmodSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { DEFAULT_MODULE_LIMITS } from "../../proto/module/spec.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import type { CodeStore } from "../code/store.ts";
import { NODE, NODE_ENVIRONMENT, NODE_LIBRARIES } from "../runtimes/node.ts";
import type { ProbeFindings, ProbeOrder } from "./probe.ts";
import type { Sandbox } from "./sandbox.ts";
import { removeTree } from "./scratch.ts";

const PROBE_MEMORY_BYTES = 64 * MiB;
const PROBE_TIMEOUT_MS = 20 * SECOND;

export interface Wall {
  readonly name: string;
  readonly holds: boolean;
  /** What got through. */
  readonly problem?: string;
}

/** Starts a real process in the sandbox and has it try each wall. Throws if that process cannot run at all. */
export async function tryWalls(sandbox: Sandbox, code: CodeStore, protectedPaths: readonly string[]): Promise<Wall[]> {
  const grounds = mkdtempSync(join(code.folder, "probe-"));
  try {
    chmodSync(grounds, 0o755);
    const order: ProbeOrder = {
      writable: openFolder(grounds, "writable"),
      readOnly: openFolder(grounds, "read-only"),
      outside: openFolder(grounds, "outside"),
      protectedPaths,
      allocateBytes: 2 * PROBE_MEMORY_BYTES,
    };
    const findings = await runProbe(sandbox, code, order);
    return Object.entries(findings).map(([name, found]) =>
      found.length === 0 ? { name, holds: true } : { name, holds: false, problem: `a module ${found.join(", and ")}` },
    );
  } finally {
    await removeTree(grounds);
  }
}

function openFolder(parent: string, name: string): string {
  const folder = join(parent, name);
  mkdirSync(folder);
  writeFileSync(join(folder, "file"), `#!${NODE} --version\n`);
  for (const path of [folder, join(folder, "file")]) chmodSync(path, 0o777);
  return folder;
}

async function runProbe(sandbox: Sandbox, code: CodeStore, order: ProbeOrder): Promise<ProbeFindings> {
  const probe = sandbox.start({
    kind: "family",
    program: NODE,
    args: [code.own("node-agent/sandbox/probe"), JSON.stringify(order)],
    env: NODE_ENVIRONMENT,
    cwd: order.writable,
    programs: [NODE],
    code: [...code.shared, ...NODE_LIBRARIES],
    directories: [{ path: order.writable, write: true }, { path: order.readOnly }],
    bounds: { ...DEFAULT_MODULE_LIMITS, memoryBytes: PROBE_MEMORY_BYTES },
  });
  const timer = setTimeout(probe.kill, PROBE_TIMEOUT_MS);
  const [printed, errors, ending] = await Promise.all([text(probe.stdout), text(probe.stderr), probe.ended]);
  clearTimeout(timer);
  if (!printed) {
    const cause = ending.launchError ?? /^\w*Error.*/m.exec(errors)?.[0] ?? `it ended with code ${ending.exitCode}`;
    throw new Error(`a process cannot run in the sandbox: ${cause}`);
  }
  return { ...JSON.parse(printed), memory: ending.bound === "memoryBytes" ? [] : ["could pass its limit of memory"] };
}
