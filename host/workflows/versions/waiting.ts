/**
 * A workflow cannot be checked until each remote MCP server that it calls has listed its tools, and that may need a
 * login on a connection of the same file. So the file's commit stores it as waiting, and any host adds it later.
 */
import { isDeepStrictEqual } from "node:util";
import { type Backoff, backoffMs } from "../../../platform/backoff.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { messageOf } from "../../../proto/failure.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Store } from "../../core/store/store.ts";
import type { Library } from "./library.ts";
import { addVersion } from "./versions.ts";

const RETRY: Backoff = { firstMs: SECOND, maxMs: 30 * SECOND };

export function describeWaiting({ workspace, name }: Named, error: unknown): string {
  return `the file's workflow ${name} of workspace ${workspace} is not in force yet: ${messageOf(error)}`;
}

export class WaitingWorkflows {
  /** For `pcx status`. */
  warnings: readonly string[] = [];
  readonly #store: Store;
  readonly #library: () => Promise<Library>;
  #lastTry = { sequence: 0, inARow: 0, againAt: 0 };

  constructor(store: Store, library: () => Promise<Library>) {
    this.#store = store;
    this.#library = library;
  }

  /** Tries after each commit, since a server's first list is one, and otherwise with a back-off. */
  async addIfDue(): Promise<void> {
    const { replica, documents } = this.#store;
    const { sequence } = replica;
    const isUnchanged = sequence === this.#lastTry.sequence;
    if (isUnchanged && Date.now() < this.#lastTry.againAt) return;
    const inARow = isUnchanged ? this.#lastTry.inARow + 1 : 1;
    this.#lastTry = { sequence, inARow, againAt: Date.now() + backoffMs(inARow, RETRY) };
    const workspaces = new Set(documents.list("waiting-workflow").map(({ workspace }) => workspace));
    this.warnings = (await Promise.all([...workspaces].map((workspace) => this.#add(workspace)))).flat();
  }

  /** Resolves with a line for each that still waits. */
  async #add(workspace: string): Promise<string[]> {
    const waiting = this.#store.documents.list("waiting-workflow", workspace);
    const [first] = waiting;
    if (!first) return [];
    const library = await this.#library();
    const { candidates, failures } = await library.compileWaiting(workspace, waiting);
    for (const candidate of candidates) await library.store(candidate);
    if (candidates.length > 0) {
      await this.#store.change({ author: first.addedBy, reason: "apply" }, (transaction) => {
        // Another host may have added them, or applied a newer file.
        if (!isDeepStrictEqual(transaction.documents.list("waiting-workflow", workspace), waiting)) return;
        for (const { name, addedBy } of waiting) {
          const candidate = candidates.find(({ compiled }) => compiled.file.name === name);
          if (!candidate) continue;
          transaction.remove("waiting-workflow", workspace, name);
          addVersion(transaction, candidate, "file", addedBy);
        }
      });
    }
    return waiting.flatMap((each) => (failures.has(each.name) ? describeWaiting(each, failures.get(each.name)) : []));
  }
}
