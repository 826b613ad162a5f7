import { dirname } from "node:path";
import type { Blobs } from "../mesh/mesh.ts";
import { PcxError } from "../proto/failure.ts";
import type { LogLine } from "../proto/module/call.ts";
import { DEFAULT_MODULE_LIMITS, type ModuleSpec, runsWithoutSandbox } from "../proto/module/spec.ts";
import type { CodeStore } from "./code/store.ts";
import { checkDirectory, type OffLimits } from "./grants.ts";
import type { Launched } from "./module-process.ts";
import { Programs } from "./programs.ts";
import { NODE, NODE_ENVIRONMENT, NODE_LIBRARIES, nodeArguments } from "./runtimes/node.ts";
import type { TestedSandbox } from "./sandbox/open.ts";
import type { Sandbox } from "./sandbox/sandbox.ts";
import { unconfined } from "./sandbox/unconfined.ts";

export interface LaunchSite extends TestedSandbox {
  readonly node: string;
  readonly code: CodeStore;
  readonly blobs: Pick<Blobs, "get">;
  readonly offLimits: OffLimits;
}

/** Starts a module's process with what its spec gives, or refuses. */
export async function launch(site: LaunchSite, spec: ModuleSpec, log: (line: LogLine) => void): Promise<Launched> {
  const { offLimits } = site;
  const sandbox = sandboxFor(site, spec);
  const bounds = { ...DEFAULT_MODULE_LIMITS, ...spec.limits };
  const directories = (spec.grants.files ?? []).map((grant) => checkDirectory(grant, offLimits, sandbox.uid));
  const programs = new Programs({ sandbox, granted: spec.grants.processes ?? [], directories, offLimits, bounds });
  const { entry, paths, release } = await site.code.prepare(spec.source, site.blobs);
  try {
    const confined = sandbox.start({
      kind: "module",
      program: NODE,
      args: nodeArguments(entry, bounds),
      env: NODE_ENVIRONMENT,
      cwd: dirname(entry),
      programs: [NODE],
      code: [...paths, ...NODE_LIBRARIES],
      directories,
      bounds,
    });
    return { name: spec.name, confined, bounds, directories, programs, log, release };
  } catch (error) {
    await release();
    throw error;
  }
}

function sandboxFor({ sandbox, report, node }: LaunchSite, spec: ModuleSpec): Sandbox {
  if (sandbox) return sandbox;
  if (runsWithoutSandbox(spec)) return unconfined;
  throw new PcxError("unavailable", `the node ${node} has no working sandbox: ${report.problem}; see pcx doctor`);
}
