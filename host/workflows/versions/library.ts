import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { asBuffer, encodeJson } from "../../../mesh/format.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import { hashOf } from "../../../mesh/rules.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { type Manifest, workspacesOf } from "../../../proto/config/manifest.ts";
import { PcxError } from "../../../proto/failure.ts";
import { parseJson } from "../../../proto/json.ts";
import type { ModuleConfig } from "../../../proto/module/config.ts";
import { type Declaration, shortName } from "../../../proto/module/declaration.ts";
import { KiB, MiB } from "../../../proto/units.ts";
import type { WaitingWorkflow } from "../../../proto/workflow/documents.ts";
import type { WorkflowSource } from "../../../proto/workflow/format.ts";
import type { Catalog } from "../../core/catalog/catalog.ts";
import { type CatalogEntry, entryOf } from "../../core/catalog/entry.ts";
import { UnlistedError } from "../../core/catalog/mcp-remote-lists.ts";
import { apiToolsOf } from "../../core/catalog/openapi-entry.ts";
import { type Program, programOf } from "../language/program.ts";
import { waitingForDescriptors } from "../language/watchdog.ts";
import {
  type Compiled,
  type CompileScope,
  checkAlone,
  compile,
  compileTogether,
  type Draft,
  readDraft,
} from "./compile.ts";
import type { NewWorkflowVersion } from "./versions.ts";

/** Each stored version has a note under this prefix, by which it is swept once nothing needs it. */
export const VERSION_NOTES = "version/";
/** Counted by the length of their source. */
export const CACHED_BYTES = 32 * MiB;

export interface LoadedWorkflow extends Compiled {
  readonly program: Program;
}

/** A workflow of the file that calls a remote MCP server whose tools are not known yet. */
interface Unlisted extends Named {
  /** Its `WorkflowSource`, encoded. */
  readonly source: Uint8Array;
  readonly error: UnlistedError;
}

/** Compiles workflows against this host's catalog, stores their versions, and reads them back. */
export class Library {
  readonly #mesh: Mesh;
  readonly #documents: Documents;
  readonly #catalog: Catalog;
  readonly #loaded = new LRUCache<string, LoadedWorkflow, () => Promise<string>>({
    maxSize: CACHED_BYTES,
    sizeCalculation: ({ source }) => source.length + KiB,
    ignoreFetchAbort: true,
    async fetchMethod(_hash, _stale, { context: read }) {
      const compiled = parseJson<Compiled>(await read());
      return { ...compiled, program: await waitingForDescriptors(() => programOf(compiled.file)) };
    },
  });

  constructor(mesh: Mesh, documents: Documents, catalog: Catalog) {
    this.#mesh = mesh;
    this.#documents = documents;
    this.#catalog = catalog;
  }

  /** `read` gives the compiled JSON of a version that is not in the blob store. */
  load(
    { hash }: { readonly hash: string },
    read = (): Promise<string> => this.#readBlob(hash),
  ): Promise<LoadedWorkflow> {
    return this.#loaded.forceFetch(hash, { context: read });
  }

  async compile(workspace: string, draft: Draft): Promise<NewWorkflowVersion> {
    return candidateOf(workspace, await compile(draft, this.#scopeOf(workspace)));
  }

  /** Against the modules that the manifest declares, which are not in the catalog yet. */
  async compileManifest(manifest: Manifest): Promise<{ candidates: NewWorkflowVersion[]; unlisted: Unlisted[] }> {
    const candidates: NewWorkflowVersion[] = [];
    const unlisted: Unlisted[] = [];
    for (const [workspace, { workflows = [], modules = {} }] of workspacesOf(manifest)) {
      const drafts = workflows.map((each) => {
        if (typeof each !== "string") return readDraft(each);
        throw new PcxError(
          "invalid",
          `workflows: a host reads no file; send the text of ${each}, as \`pcx apply\` does`,
        );
      });
      const around = this.#scopeOf(workspace, modules);
      const kept = around.workflows.filter((name) => this.#documents.get("workflow", workspace, name)?.owner === "api");
      const compiled = await compileTogether(drafts, { ...around, workflows: kept }, (draft, error) => {
        if (!(error instanceof UnlistedError)) throw error;
        checkAlone(draft);
        const source = encodeJson({ source: draft.source, file: draft.yaml.path } satisfies WorkflowSource);
        unlisted.push({ workspace, name: draft.file.name, source, error });
      });
      candidates.push(...[...compiled.values()].map((each) => candidateOf(workspace, each)));
    }
    return { candidates, unlisted };
  }

  /** The failures are by the workflow's name. */
  async compileWaiting(
    workspace: string,
    waiting: readonly WaitingWorkflow[],
  ): Promise<{ candidates: NewWorkflowVersion[]; failures: Map<string, unknown> }> {
    const sources = await Promise.all(waiting.map(({ blob }) => this.#readBlob(blob)));
    const drafts = sources.map((text) => readDraft(parseJson<WorkflowSource>(text)));
    const failures = new Map<string, unknown>();
    const compiled = await compileTogether(drafts, this.#scopeOf(workspace), ({ file }, error) =>
      failures.set(file.name, error),
    );
    return { candidates: [...compiled.values()].map((each) => candidateOf(workspace, each)), failures };
  }

  /** Before the commit that names it. */
  async store({ workspace, hash, compiled }: NewWorkflowVersion): Promise<void> {
    if (this.#documents.get("workflow", workspace, compiled.file.name)?.latest.hash !== hash)
      await keepVersion(this.#mesh, encodeJson(compiled));
  }

  async #readBlob(hash: string): Promise<string> {
    const bytes = await this.#mesh.blobs.get(hash);
    if (bytes) return asBuffer(bytes).toString();
    throw new PcxError("internal", `the workflow version ${hash} is missing from the store; add it again`);
  }

  #scopeOf(workspace: string, declared: Readonly<Record<string, ModuleConfig>> = {}): CompileScope {
    const catalog = this.#catalog;
    const entries = new Map<string, CatalogEntry>();
    const entryNamed = (name: string): CatalogEntry => {
      const stored = catalog.find(workspace, name);
      const { path: _, package: packed, settings, openapi, ...shape } = declared[name] ?? {};
      if (openapi) {
        const api = apiToolsOf(async () => openapi.document, { name, ...openapi, effect: shape.effect });
        return { ...entryOf({ workspace, name }, undefined, undefined, undefined), api };
      }
      if (shape.mcp && !this.#documents.get("module", workspace, name)?.mcp)
        throw new UnlistedError(name, "it is asked once it has been applied");
      if (shape.command && !stored) {
        const advice = "apply it first, and then the workflows that call it";
        throw new PcxError("unavailable", `module ${name} is new, and lists its tools only once it runs; ${advice}`);
      }
      const source = packed && { package: hash("sha256", Buffer.from(packed, "base64")) };
      if (!source || (stored && "package" in stored.spec.source && stored.spec.source.package === source.package))
        return stored as CatalogEntry;
      return entryOf({ workspace, name }, undefined, { workspace, name, owner: "file", ...shape, ...source }, settings);
    };
    return {
      modules: [...new Set([...catalog.names(workspace), ...Object.keys(declared).map(shortName)])],
      workflows: this.#documents.list("workflow", workspace).map(({ name }) => name),
      async module(name): Promise<Declaration> {
        const entry = entries.get(name) ?? entryNamed(name);
        entries.set(name, entry);
        return (await catalog.describe(entry)).declaration;
      },
      workflow: (name) => {
        const { latest, active } = this.#documents.get("workflow", workspace, name) ?? {};
        return Promise.all([latest, active].flatMap((version) => (version ? this.load(version) : [])));
      },
    };
  }
}

function candidateOf(workspace: string, compiled: Compiled): NewWorkflowVersion {
  return { workspace, compiled, hash: hash("sha256", encodeJson(compiled)) };
}

export async function keepVersion({ state, blobs }: Mesh, bytes: Uint8Array): Promise<void> {
  await state.put("runs", VERSION_NOTES + hashOf(bytes), encodeJson({}));
  await blobs.put(bytes);
}
