import { LRUCache } from "lru-cache";
import { openModuleSettings } from "../../../access/module-settings.ts";
import { type Documents, documentKey } from "../../../proto/config/documents.ts";
import type { RunningModule } from "../../../proto/module/call.ts";
import type { Declaration } from "../../../proto/module/declaration.ts";
import type { Store } from "../store/store.ts";
import { customEntry } from "./custom-entry.ts";
import type { BuiltIn, BuiltIns } from "./entry.ts";
import { type CatalogEntry, type DescribedEntry, entryOf, isOwnModule, withDeclaration } from "./entry.ts";
import { storedApiToolsOf } from "./openapi-entry.ts";

export const MAX_CACHED_ENTRIES = 100_000;

/** The modules of every workspace. Each is worked out on first use, and again after its configuration changes. */
export class Catalog {
  readonly builtIns: BuiltIns;
  readonly documents: Documents;
  readonly #store: Store;
  readonly #askAbout: (entry: CatalogEntry) => Promise<Declaration>;
  readonly #entries = new LRUCache<string, CatalogEntry>({ maxSize: MAX_CACHED_ENTRIES, sizeCalculation: () => 1 });
  readonly #described = new WeakMap<CatalogEntry, Promise<DescribedEntry>>();
  readonly #known = new WeakMap<CatalogEntry, DescribedEntry>();
  readonly #loaded = new Map<string, Promise<RunningModule>>();

  constructor(store: Store, builtIns: BuiltIns, askAbout: (entry: CatalogEntry) => Promise<Declaration>) {
    this.#store = store;
    this.documents = store.documents;
    this.builtIns = builtIns;
    this.#askAbout = askAbout;
  }

  names(workspace: string): string[] {
    const configured = [
      ...this.documents.list("module", workspace),
      ...this.documents.list("custom-module", workspace),
    ].map(({ name }) => name);
    return [...new Set([...this.builtIns.keys(), ...configured])].sort();
  }

  find(workspace: string, name: string): CatalogEntry | undefined {
    const key = documentKey("module", workspace, name);
    const known = this.#entries.get(key);
    if (known) return known;
    const custom = this.documents.get("custom-module", workspace, name);
    const entry = custom ? customEntry(this.documents, custom) : this.#configured(workspace, name);
    if (entry) this.#entries.set(key, entry);
    return entry;
  }

  #configured(workspace: string, name: string): CatalogEntry | undefined {
    const { documents, keyring, replica } = this.#store;
    const document = documents.get("module", workspace, name);
    // A module of the operator's own keeps its name, even if a later pcx ships a built-in that has it too.
    const isOwn = document !== undefined && isOwnModule(document);
    const builtIn = isOwn ? undefined : this.builtIns.get(name);
    if (!builtIn && !isOwn) return undefined;
    const entry = entryOf({ workspace, name }, builtIn, document, openModuleSettings(document, keyring, replica));
    const api = document && storedApiToolsOf(this.#store.blobs, document);
    return {
      ...entry,
      api,
      saved: openModuleSettings(documents.get("module-settings", workspace, name), keyring, replica),
    };
  }

  /** An operator's module is asked on the node or gateway that runs it, since a host runs no code that it did not ship with. */
  describe(entry: CatalogEntry): Promise<DescribedEntry> {
    let described = this.#described.get(entry);
    if (!described) {
      const { source, name } = entry.spec;
      const here = entry.api?.() ?? ("builtIn" in source ? this.load(name) : undefined);
      const declared = here?.then(({ declaration }) => declaration) ?? this.#askAbout(entry);
      described = declared.then((declaration) => withDeclaration(entry, declaration));
      described.then(
        (known) => this.#known.set(entry, known),
        () => this.#described.delete(entry),
      );
      this.#described.set(entry, described);
    }
    return described;
  }

  /** What `describe` has already given. */
  known(entry: CatalogEntry): DescribedEntry | undefined {
    return this.#known.get(entry);
  }

  load(builtIn: string): Promise<RunningModule> {
    const loaded = this.#loaded.get(builtIn) ?? (this.builtIns.get(builtIn) as BuiltIn).load();
    this.#loaded.set(builtIn, loaded);
    return loaded;
  }

  forget(changedKeys: readonly string[]): void {
    for (const key of changedKeys) this.#entries.delete(key.replace(/^module-settings\//, "module/"));
    if (!changedKeys.some((key) => key.startsWith("custom-"))) return;
    // A custom module's entry also depends on the policy, and on the custom modules that it uses.
    for (const [key, { custom }] of [...this.#entries]) if (custom) this.#entries.delete(key);
  }
}
