import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { Logger } from "pino";
import { lockFolder } from "../mesh/folder-lock.ts";
import type { Mesh } from "../mesh/mesh.ts";
import type { Outbox } from "../mesh/outbox.ts";
import { waitAtMost } from "../mesh/pacing.ts";
import { startService } from "../mesh/service.ts";
import { type ModuleLogRecord, moduleHandler } from "../module-rpc/server.ts";
import type { Named } from "../proto/config/documents.ts";
import { type LogLine, UndeliveredError } from "../proto/module/call.ts";
import type { RuntimesReport } from "../proto/module/runtimes.ts";
import type { ModuleSpec } from "../proto/module/spec.ts";
import { SECOND } from "../proto/units.ts";
import { CodeStore } from "./code/store.ts";
import { OffLimits } from "./grants.ts";
import { RelayTokens } from "./network/relay-tokens.ts";
import { Runtimes } from "./runtimes/finder.ts";
import { openSandbox, type SandboxReport } from "./sandbox/open.ts";
import { removeTree } from "./sandbox/scratch.ts";
import type { ModuleStatus, Supervisor } from "./supervisor.ts";
import { Supervisors } from "./supervisors.ts";
import { Trials } from "./trials.ts";

const DEFAULT_DRAIN_MS = 30 * SECOND;

export interface NodeAgentOptions {
  readonly name: string;
  readonly mesh: Pick<Mesh, "requests" | "blobs">;
  readonly outbox: Pick<Outbox, "add">;
  /** For this agent alone. */
  readonly folder: string;
  readonly log: Logger;
  /** No file grant may hold one of these, or lie in one: the data folder, the key and `pcx.yaml`. */
  readonly protectedPaths: readonly string[];
  /** Where Deno and Python are looked for; by default the process's own. */
  readonly environment?: NodeJS.ProcessEnv;
  /** How long a trial may take; 60 s by default. */
  readonly trialMs?: number;
}

/** Plain JSON. */
interface NodeStatus {
  readonly sandbox: SandboxReport;
  readonly runtimes: RuntimesReport;
  readonly modules: readonly ModuleStatus[];
  /** Requests that are running or waiting. */
  readonly load: number;
  /** Requests that have ended since it started. */
  readonly finished: number;
  readonly draining: boolean;
}

export interface NodeAgent {
  status(): NodeStatus;
  /** Takes no new request, gives open ones this long, and then ends every process. The outbox is the caller's to close. */
  drain(timeoutMs?: number): Promise<void>;
}

/** Tries the sandbox, and then runs whatever modules hosts ask for. With no working sandbox it still starts. */
export async function startNodeAgent(options: NodeAgentOptions): Promise<NodeAgent> {
  const { name: node, mesh, outbox, log } = options;
  const folder = resolve(options.folder);
  const protectedPaths = [folder, ...options.protectedPaths.map((path) => resolve(path))];
  const unlock = await lockFolder(folder);
  let code: CodeStore | undefined;
  const release = (): Promise<void> => Promise.resolve(code?.close()).finally(unlock);
  try {
    code = await CodeStore.open(folder);
    const runtimes = new Runtimes(options.environment ?? process.env);
    const [tested] = await Promise.all([openSandbox(folder, code, protectedPaths), runtimes.look()]);
    const { report } = tested;
    if (!report.holds) log.warn(`no working sandbox, so only built-ins with no grants will run: ${report.problem}`);
    code.addBindings();

    const record = (entry: ModuleLogRecord): void => outbox.add("modules", entry);
    const offLimits = new OffLimits([...protectedPaths, code.folder], () => runtimes.paths());
    const note = ({ workspace, name }: Named, line: LogLine): void =>
      record({ at: new Date().toISOString(), workspace, module: name, node, ...line });
    const relayTokens = new RelayTokens();
    const site = { ...tested, node, code, blobs: mesh.blobs, offLimits, runtimes, relayTokens, log: note };
    const trials = new Trials(site, options.trialMs);
    const supervisors = new Supervisors(site, note);
    let drained: Promise<void> | undefined;
    const supervisorFor = (spec: ModuleSpec, purpose: "call" | "describe"): Supervisor => {
      if (drained) throw new UndeliveredError("unavailable", `the node ${node} is shutting down`);
      return supervisors.supervisorFor(spec, purpose);
    };
    const handle = moduleHandler({
      node,
      record,
      retire: (module, current) => supervisors.retire(module, current),
      trial: (spec, signal) => trials.run(spec, signal),
      describe: (spec, request) => relayTokens.during(spec, request, () => supervisorFor(spec, "describe").describe()),
      call: (spec, call, hooks, request) =>
        relayTokens.during(spec, request, () => supervisorFor(spec, "call").call(call, hooks)),
    });
    const service = await startService(mesh.requests, [{ tier: "node", name: node }], handle);

    async function drain(timeoutMs: number): Promise<void> {
      await waitAtMost(timeoutMs, service.drain());
      await Promise.all([supervisors.stopAll(`was stopped, since the node ${node} shut down`), trials.stopAll()]);
      await release();
    }

    return {
      status: () => ({
        sandbox: report,
        runtimes: runtimes.report(),
        modules: supervisors.status(),
        load: service.open,
        finished: service.finished,
        draining: drained !== undefined,
      }),
      drain(timeoutMs = DEFAULT_DRAIN_MS) {
        drained ??= drain(timeoutMs);
        return drained;
      },
    };
  } catch (error) {
    await release();
    throw error;
  }
}

/** The self-test alone, for `pcx doctor`. */
export async function checkSandbox(protectedPaths: readonly string[] = []): Promise<SandboxReport> {
  const folder = await mkdtemp(join(tmpdir(), "pcx-doctor-"));
  const code = await CodeStore.open(folder);
  const { report } = await openSandbox(
    folder,
    code,
    protectedPaths.map((path) => resolve(path)),
  );
  await Promise.all([code.close(), removeTree(folder)]);
  return report;
}
