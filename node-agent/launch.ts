import { dirname } from "node:path";
import type { Blobs } from "../mesh/mesh.ts";
import { lazy } from "../platform/descriptors.ts";
import { PcxError } from "../proto/failure.ts";
import type { LogLine } from "../proto/module/call.ts";
import { DEFAULT_MODULE_LIMITS, type ModuleSource, type ModuleSpec, runsWithoutSandbox } from "../proto/module/spec.ts";
import type { Code, CodeStore } from "./code/store.ts";
import { checkDirectory, type OffLimits } from "./grants.ts";
import { serverJob } from "./mcp/job.ts";
import type { Launched } from "./module-process.ts";
import { type RelaySite, withRelay } from "./network/with-relay.ts";
import { type ProgramGrants, Programs } from "./programs.ts";
import type { Runtimes } from "./runtimes/finder.ts";
import { NODE, NODE_ENVIRONMENT, NODE_LIBRARIES, nodeArguments } from "./runtimes/node.ts";
import { sandboxAdvice } from "./sandbox/advice.ts";
import type { TestedSandbox } from "./sandbox/open.ts";
import type { Confined, Job, Sandbox } from "./sandbox/sandbox.ts";
import { unconfined } from "./sandbox/unconfined.ts";

const loadCustom = lazy(() => import("./custom.ts"));

export interface LaunchSite extends TestedSandbox, RelaySite {
  readonly node: string;
  readonly code: CodeStore;
  readonly blobs: Pick<Blobs, "get">;
  readonly offLimits: OffLimits;
  readonly runtimes: Runtimes;
}

/** How to run a module's unpacked code. */
export interface Jobs {
  readonly serve: Job;
  readonly test: Job | undefined;
  release(): Promise<void>;
}

/** A module's code, ready to run. */
export interface Prepared extends Pick<Launched, "bounds" | "release"> {
  start(log: (line: LogLine) => void): Launched;
  /** Only a custom module with tests has this. */
  readonly startTests?: () => Confined;
}

/** Starts a module's process with what its spec gives, or refuses. */
export async function launch(site: LaunchSite, spec: ModuleSpec, log: (line: LogLine) => void): Promise<Launched> {
  const { start, release } = await prepareLaunch(site, spec);
  try {
    return start(log);
  } catch (error) {
    await release();
    throw error;
  }
}

export async function prepareLaunch(site: LaunchSite, spec: ModuleSpec): Promise<Prepared> {
  const { offLimits } = site;
  const { name, source, grants } = spec;
  const sandbox = sandboxFor(site, spec);
  const isCustom = "custom" in source;
  if (isCustom && (spec.relay || [grants.files, grants.processes, grants.network].some((list) => list?.length))) {
    throw new PcxError("denied", "a custom module is given no files, processes or network; take those grants away");
  }
  const bounds = { ...DEFAULT_MODULE_LIMITS, ...spec.limits };
  const directories = (grants.files ?? []).map((grant) => checkDirectory(grant, offLimits, sandbox.uid));
  const given = { sandbox, granted: grants.processes ?? [], directories, offLimits, bounds };
  const programs = new Programs(given);
  const { serve, test, release } = await jobsFor(site, source, given);
  const declared = isCustom ? source.declared : undefined;
  // A custom module can be given none of those grants.
  const adviceOn =
    isCustom || sandbox === unconfined ? undefined : (text: string) => sandboxAdvice(text, Boolean(spec.relay));
  const launched = { name, bounds, directories, programs, declared, adviceOn, release };
  return {
    bounds,
    release,
    start: (log) => ({ ...launched, confined: sandbox.start(serve), log }),
    startTests: test && (() => sandbox.start(test)),
  };
}

async function jobsFor(site: LaunchSite, source: ModuleSource, given: ProgramGrants): Promise<Jobs> {
  const { directories, bounds } = given;
  if ("custom" in source) {
    return (await loadCustom()).prepareCustom(site, source, bounds);
  }
  if ("connection" in source) throw new PcxError("invalid", "this module runs in a gateway, and not on a node");
  if ("command" in source) return { serve: serverJob(source, given), test: undefined, release: async () => {} };
  return onNode(await site.code.prepare(source, site.blobs), { directories, bounds });
}

function onNode({ entry, paths, release }: Code, given: Pick<Job, "directories" | "bounds">): Jobs {
  const serve: Job = {
    kind: "module",
    program: NODE,
    args: nodeArguments(entry, given.bounds),
    env: NODE_ENVIRONMENT,
    cwd: dirname(entry),
    programs: [NODE],
    code: [...paths, ...NODE_LIBRARIES],
    ...given,
  };
  return { serve, test: undefined, release };
}

function sandboxFor(site: LaunchSite, spec: ModuleSpec): Sandbox {
  const { sandbox, report, node } = site;
  if (sandbox) return spec.relay ? withRelay(sandbox, spec, site) : sandbox;
  if (runsWithoutSandbox(spec)) return unconfined;
  throw new PcxError("unavailable", `the node ${node} has no working sandbox: ${report.problem}; see pcx doctor`);
}
