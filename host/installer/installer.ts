import { encodeJson } from "../../mesh/format.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import { trialOnNode } from "../../module-rpc/client.ts";
import type { Installed, InstallJob, Submission, Tested } from "../../proto/api/custom-modules.ts";
import { PcxError } from "../../proto/failure.ts";
import type { CustomSource, Dependency, PythonReport, RuntimeName } from "../../proto/module/runtimes.ts";
import { declarationHash, type Trial } from "../../proto/module/trial.ts";
import { KiB } from "../../proto/units.ts";
import type { Calls, HostCall } from "../core/calls/calls.ts";
import type { Placement } from "../core/calls/placement.ts";
import { bareEntry } from "../core/catalog/custom-entry.ts";
import { requestFor } from "../core/catalog/custom-request.ts";
import { addVersion, checkNameIsFree, currentPackages, packagesOf } from "../core/catalog/custom-versions.ts";
import type { BuiltIns, CatalogEntry } from "../core/catalog/entry.ts";
import { keepBlob, preferStored } from "../core/catalog/stored-blobs.ts";
import type { Store } from "../core/store/store.ts";
import { nativePins } from "./dependencies/native.ts";
import { fetchNpmPackages } from "./dependencies/npm.ts";
import { fetchWheels } from "./dependencies/python.ts";
import { Registries } from "./dependencies/registries.ts";
import { openSubmission } from "./package.ts";
import { checkDeclaration } from "./restrictions.ts";

const MAX_SHOWN_OUTPUT_CHARACTERS = 12 * KiB;
/** A module's name is known only once its trial has read it. */
const ON_TRIAL = "on-trial";
const PACK_TOOL = "files.pack";

export interface InstallerDeps {
  readonly mesh: Mesh;
  readonly store: Store;
  readonly placement: Placement;
  readonly calls: Calls;
  readonly builtIns: BuiltIns;
}

type Job = InstallJob & HostCall;

interface Tried extends Trial {
  readonly source: CustomSource;
}

/** Takes a folder through its checks, its downloads and its trial, and then to a person. */
export class Installer {
  readonly #deps: InstallerDeps;

  constructor(deps: InstallerDeps) {
    this.#deps = deps;
  }

  async test(submission: Submission, asked: InstallJob): Promise<Tested> {
    return summaryOf(await this.#try(submission, this.#open(asked)));
  }

  async install(submission: Submission, asked: InstallJob): Promise<Installed> {
    const job = this.#open(asked);
    const { mesh, store } = this.#deps;
    const tried = await this.#try(submission, job);
    const { declaration, tests, source } = tried;
    const { id: name, version, uses, connections, dirs } = declaration;
    const { author } = job.actor;
    const candidate = {
      workspace: job.chain.workspace,
      name,
      version,
      uses,
      connections,
      dirs,
      source,
      trial: await keepBlob(mesh, encodeJson({ declaration, tests } satisfies Trial)),
      tests: tests.status,
      installedBy: author,
      installedAt: new Date().toISOString(),
    };
    job.signal.throwIfAborted();
    const added = await store.change({ author, reason: `install module ${name} ${version}` }, (transaction) =>
      addVersion(transaction, candidate, requestFor(candidate, declaration)),
    );
    return { ...added, ...summaryOf(tried) };
  }

  async #try(submission: Submission, job: Job): Promise<Tried> {
    const { mesh, store, placement, builtIns } = this.#deps;
    const { signal, progress } = job;
    const { workspace } = job.chain;
    progress("checking the package");
    const { packed, runtime, lockFile } = await openSubmission(submission, () => this.#packOnNode(submission, job));
    const bare = { custom: await keepBlob(mesh, packed), runtime, dependencies: [] };
    const entryFor = (source: CustomSource): CatalogEntry =>
      bareEntry(store.documents, { workspace, name: ON_TRIAL }, source);
    const pythons = await this.#findRuntime(entryFor(bare), runtime, signal);
    const source = { ...bare, dependencies: lockFile ? await this.#fetch(runtime, lockFile, pythons, job) : [] };

    progress("running it once, locked down, with its tests");
    const entry = entryFor(source);
    const { declaration, tests } = await placement.deliver(entry, {
      repeatable: true,
      signal,
      work: (send) => trialOnNode(send, entry.spec, signal),
    });
    checkDeclaration(declaration, builtIns);
    checkNameIsFree(store.documents, { workspace, name: declaration.id });
    if (tests.status === "failed") {
      const output = tests.output.slice(-MAX_SHOWN_OUTPUT_CHARACTERS).trimEnd();
      throw new PcxError(
        "invalid",
        `the tests of ${declaration.id} ${declaration.version} failed, so it is refused:\n${output}`,
      );
    }
    const current = currentPackages(store.documents, { workspace, name: declaration.id });
    const custom = await keepBlob(mesh, await preferStored(mesh, packed, current));
    return { declaration, tests, source: { ...source, custom, declared: declarationHash(declaration) } };
  }

  #fetch(runtime: RuntimeName, lockFile: Uint8Array, pythons: PythonReport[], job: Job): Promise<Dependency[]> {
    const { mesh, store } = this.#deps;
    const { chain, actor, signal, progress } = job;
    const registries = new Registries(mesh.requests, { caller: actor.author, requestId: chain.requestId, signal });
    const fetchDeps = { registries, progress, keep: (archive: Uint8Array) => keepBlob(mesh, archive) };
    if (runtime === "deno") return fetchNpmPackages(lockFile, fetchDeps);
    return fetchWheels(lockFile, {
      ...fetchDeps,
      pythons,
      pins: nativePins(store.documents.get("custom-policy")?.native),
    });
  }

  /** Fails with how to get the runtime if no node has it. Gives the Pythons that wheels are needed for. */
  async #findRuntime(entry: CatalogEntry, runtime: RuntimeName, signal: AbortSignal): Promise<PythonReport[]> {
    const reports = await this.#deps.placement.runtimesFor(entry, signal);
    const advice = reports.flatMap(({ [runtime]: found }) => ("missing" in found ? found.missing : []));
    if (advice.length === reports.length)
      throw new PcxError("unavailable", advice[0] ?? "no node agent says that it can run custom modules; upgrade them");
    return reports.flatMap(({ python }) => ("missing" in python ? [] : python));
  }

  /** The sender needs the directory among its `dirs`, and no right to `files`. */
  async #packOnNode({ dir = "", path = "" }: Submission, { chain, call, signal }: Job): Promise<Uint8Array> {
    const below = { ...chain, depth: chain.depth + 1, signal, onLog: undefined };
    const principal = { ...call.principal, mayCall: (tool: string) => tool === PACK_TOOL, checkTool: () => undefined };
    const reply = await this.#deps.calls.call(below, {
      id: `${call.id}.1`,
      principal,
      tool: PACK_TOOL,
      input: { dir, path },
    });
    return Buffer.from(reply.package as string, "base64");
  }

  #open(asked: InstallJob): Job {
    const open = this.#deps.calls.openInHost(asked.callId);
    const { kind, name } = open.actor.principal.sender;
    if (kind === "module") throw new PcxError("denied", `denied: no module installs another, and ${name} is a module`);
    return { ...asked, ...open };
  }
}

function summaryOf({ declaration: { id, version, tools }, tests, source }: Tried): Tested {
  return {
    name: id,
    version,
    runtime: source.runtime,
    tools: tools.map(({ name }) => `${id}.${name}`),
    packages: packagesOf({ source }),
    tests,
  };
}
