import { documentKey } from "../../../proto/config/documents.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import type { Declaration } from "../../../proto/module/declaration.ts";
import { LIST_LIFE_MS } from "../../../proto/module/mcp-server.ts";
import { isRemoteServer, type ModuleSpec } from "../../../proto/module/spec.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Catalog } from "./catalog.ts";
import type { CatalogEntry } from "./entry.ts";
import type { ToolLists } from "./mcp-tool-lists.ts";

/** Failures in a row after which the next attempt waits. The first few may be a gateway that is still starting. */
const FREE_FAILURES = 3;
/** After a failure that took this long, nobody waits for the next attempt. */
const SLOW_MS = 3 * SECOND;

/** An MCP server has given no list of tools yet, and may not until the configuration at hand is in force. */
export class UnlistedError extends PcxError {
  constructor(module: string, why: string) {
    super("unavailable", `module ${module} has not listed its tools yet: ${why}`);
  }
}

interface Listing {
  /** The last list that the server gave this host. */
  declared?: Declaration;
  failure?: { readonly why: string; readonly inARow: number; readonly wasSlow: boolean } | undefined;
  asking?: Promise<void> | undefined;
  /** A new list's approval can be seen a moment before this ends. */
  storing?: Promise<unknown>;
  /** Set while it is too soon to ask again. */
  pause?: NodeJS.Timeout | undefined;
}

export interface RemoteListsDeps {
  readonly lists: ToolLists;
  catalog(): Catalog;
  askGateway(entry: CatalogEntry): Promise<Declaration>;
}

/** Keeps remote MCP servers' lists fresh while they are used. Once a server has given one, nothing waits for it again. */
export class RemoteLists {
  readonly #deps: RemoteListsDeps;
  /** By the module's key. */
  readonly #listings = new Map<string, Listing>();

  constructor(deps: RemoteListsDeps) {
    this.#deps = deps;
  }

  async describe(entry: CatalogEntry): Promise<Declaration> {
    const { lists } = this.#deps;
    const { spec } = entry;
    const listing = this.#listingOf(spec);
    if (!listing.pause) this.#ask(entry, listing);
    await listing.storing;
    const approved = listing.declared ? undefined : lists.approved(spec);
    if (!listing.declared && !approved && !listing.failure?.wasSlow) await listing.asking;
    const declared = listing.declared ?? approved;
    if (!declared) throw new UnlistedError(spec.name, listing.failure?.why ?? "it is being asked");
    return { ...lists.usable(spec, declared), outage: listing.failure?.why };
  }

  /** A call was refused. If a gateway refused it for a remote server, the tool may have changed. */
  recheck(entry: CatalogEntry): void {
    if (!isRemoteServer(entry.spec.source)) return;
    const listing = this.#listingOf(entry.spec);
    if (!listing.failure) this.#ask(entry, listing);
  }

  /** A server is asked as soon as its module or its connection changes, as a login makes it. */
  follow(changedKeys: readonly string[]): void {
    const catalog = this.#deps.catalog();
    const changed = new Set(changedKeys.filter((key) => /^(module|(disabled-)?connection)\//.test(key)));
    if (changed.size === 0) return;
    for (const key of changed) this.#listings.delete(key);
    for (const { workspace, name, mcp } of catalog.documents.list("module")) {
      if (!mcp) continue;
      const key = documentKey("module", workspace, name);
      const kinds = ["connection", "disabled-connection"] as const;
      if (!changed.has(key) && !kinds.some((kind) => changed.has(documentKey(kind, workspace, mcp.connection))))
        continue;
      this.#listings.delete(key);
      catalog.forget([key]);
      const entry = catalog.find(workspace, name);
      if (entry?.enabled) this.#ask(entry, this.#listingOf(entry.spec));
    }
  }

  #listingOf(spec: ModuleSpec): Listing {
    const listing = this.#listings.get(keyOf(spec)) ?? {};
    this.#listings.set(keyOf(spec), listing);
    return listing;
  }

  #ask(entry: CatalogEntry, listing: Listing): void {
    listing.asking ??= this.#update(entry, listing).then((pauseMs) => {
      // The next use then comes back to `describe`.
      const forget = (): void => this.#deps.catalog().forget([keyOf(entry.spec)]);
      const resume = (): void => {
        listing.pause = undefined;
        forget();
      };
      clearTimeout(listing.pause);
      listing.pause = pauseMs > 0 ? setTimeout(resume, pauseMs).unref() : undefined;
      listing.asking = undefined;
      forget();
    });
  }

  /** Resolves with the time until the server may be asked again. */
  async #update(entry: CatalogEntry, listing: Listing): Promise<number> {
    const startedAt = performance.now();
    try {
      const declared = await this.#deps.askGateway(entry);
      // The module may name another server by now.
      const isCurrent = this.#listings.get(keyOf(entry.spec)) === listing;
      const submitted = isCurrent ? this.#deps.lists.submit(entry.spec, declared) : Promise.resolve();
      const stored = submitted.then(() => Object.assign(listing, { declared, failure: undefined }));
      listing.storing = stored.catch(() => {});
      await stored;
      return LIST_LIFE_MS;
    } catch (error) {
      const inARow = (listing.failure?.inARow ?? 0) + 1;
      listing.failure = { why: messageOf(error), inARow, wasSlow: performance.now() - startedAt > SLOW_MS };
      return inARow < FREE_FAILURES ? 0 : Math.min(SECOND * 2 ** (inARow - FREE_FAILURES), LIST_LIFE_MS / 2);
    }
  }
}

function keyOf({ workspace, name }: ModuleSpec): string {
  return documentKey("module", workspace, name);
}
