import type { Directory } from "../../access/directory.ts";
import { Confirmer } from "../../confirm/confirmer.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import type { Outbox } from "../../mesh/outbox.ts";
import type { Fleet } from "../../mesh/presence.ts";
import { describeOnNode, retireOnNode } from "../../module-rpc/client.ts";
import type { VersionDocument } from "../../proto/api/custom-modules.ts";
import type { ModuleInfo } from "../../proto/api/tools.ts";
import type { Manifest } from "../../proto/config/manifest.ts";
import type { Declaration } from "../../proto/module/declaration.ts";
import { isRemoteServer } from "../../proto/module/spec.ts";
import type { Tracer } from "../../tracing/tracer.ts";
import { CallerCalls } from "./calls/caller-calls.ts";
import { Calls } from "./calls/calls.ts";
import { GatewayAffinity } from "./calls/gateway-affinity.ts";
import { startAhead } from "./calls/handover.ts";
import { Placement } from "./calls/placement.ts";
import { RelayTokenIssuer } from "./calls/relay-token-issuer.ts";
import { Catalog } from "./catalog/catalog.ts";
import { recordedDeclaration } from "./catalog/custom-entry.ts";
import { checkModules, excerptDescriptions, reuseStoredPackages, storePackages } from "./catalog/declare.ts";
import type { BuiltIns, CatalogEntry } from "./catalog/entry.ts";
import { RemoteLists } from "./catalog/mcp-remote-lists.ts";
import { ToolLists } from "./catalog/mcp-tool-lists.ts";
import { viewOfModule } from "./catalog/views.ts";
import type { FleetCa } from "./store/ca.ts";
import type { Store } from "./store/store.ts";

export interface ModulesDeps {
  readonly name: string;
  readonly mesh: Mesh;
  readonly outbox: Outbox;
  readonly tracer: Tracer;
  readonly fleet: Fleet;
  readonly builtIns: BuiltIns;
}

/** A host's catalog, and the calls of its tools. */
export class Modules {
  readonly catalog: Catalog;
  readonly toolLists: ToolLists;
  readonly placement: Placement;
  readonly affinity: GatewayAffinity;
  readonly confirmer: Confirmer;
  readonly calls: Calls;
  readonly callerCalls: CallerCalls;
  readonly #remoteLists: RemoteLists;
  readonly #mesh: Mesh;
  readonly #fleet: Fleet;
  readonly #store: Store;

  constructor(
    { name, mesh, outbox, tracer, fleet, builtIns }: ModulesDeps,
    store: Store,
    directory: Directory,
    ca: FleetCa,
  ) {
    this.affinity = new GatewayAffinity(mesh, fleet);
    const relayTokens = new RelayTokenIssuer(store, fleet, ca);
    const placement = new Placement(mesh.requests, fleet, store.documents, relayTokens, this.affinity);
    const askRunner = (entry: CatalogEntry): Promise<Declaration> =>
      placement.deliver(entry, { repeatable: true, work: (send) => describeOnNode(send, entry.spec) });
    const askAbout = async (entry: CatalogEntry): Promise<Declaration> => {
      if (entry.custom) return recordedDeclaration(mesh.blobs, entry.custom);
      if (isRemoteServer(entry.spec.source)) return remoteLists.describe(entry);
      const declared = await askRunner(entry);
      return "command" in entry.spec.source ? this.toolLists.review(entry.spec, declared) : declared;
    };
    const catalog = (): Catalog => this.catalog;
    this.toolLists = new ToolLists(store, fleet, catalog);
    const remoteLists = new RemoteLists({ lists: this.toolLists, catalog, askGateway: askRunner });
    this.catalog = new Catalog(store, builtIns, askAbout);
    this.confirmer = new Confirmer(mesh, store.documents, store.keyring);
    this.calls = new Calls({
      name,
      catalog: this.catalog,
      confirmer: this.confirmer,
      remoteLists,
      placement,
      outbox,
      tracer,
    });
    this.callerCalls = new CallerCalls(this.calls, directory);
    this.#remoteLists = remoteLists;
    this.#mesh = mesh;
    this.#fleet = fleet;
    this.#store = store;
    this.placement = placement;
  }

  startAhead(version: VersionDocument): Promise<void> {
    return startAhead(this.#mesh.requests, this.#fleet, this.#store.documents, version);
  }

  /** With what the nodes say of it as it runs. */
  async view(workspace: string, name: string): Promise<ModuleInfo> {
    const running = this.#fleet.live().flatMap(({ report }) => report.node?.modules ?? []);
    const gilTurnedOn = running.find(
      (each) => each.workspace === workspace && each.name === name && each.gilTurnedOn,
    )?.gilTurnedOn;
    return { ...(await viewOfModule(this.catalog, workspace, name)), gilTurnedOn };
  }

  /** Call before a manifest is applied. */
  async prepare(manifest: Manifest, dry = false): Promise<void> {
    checkModules(manifest, this.catalog.builtIns);
    await reuseStoredPackages(manifest, this.#store.documents, this.#mesh);
    await excerptDescriptions(manifest);
    if (!dry) await storePackages(manifest, this.#mesh);
  }

  follow(changedKeys: readonly string[]): void {
    this.catalog.forget(changedKeys);
    this.#remoteLists.follow(changedKeys);
    this.callerCalls.endRevoked();
    for (const [kind, workspace = "", name = ""] of changedKeys.map((key) => key.split("/"))) {
      if (kind !== "module" && kind !== "custom-module") continue;
      void this.placement.toEveryNode(async (send, mayHold) => {
        const entry = this.catalog.find(workspace, name);
        // A spec may hold an MCP server's variables, which are for its own nodes alone.
        const stays = entry?.enabled && entry.runsOn === "node" && mayHold(entry);
        await retireOnNode(send, { workspace, name }, stays ? entry.spec : undefined);
      });
    }
  }
}
