import { SECOND } from "../../proto/units.ts";
import type { Approvals } from "../core/approvals/approvals.ts";
import { listWorkspaces } from "../core/resources/workspaces.ts";
import type { Store } from "../core/store/store.ts";

/** In one workspace. */
export const MAX_COUNTED_APPROVALS = 1000;
/** Each question is a read of the store, so not every scrape counts them. */
export const COUNT_APPROVALS_EVERY_MS = 15 * SECOND;

export interface Waiting {
  readonly workspace: string;
  readonly count: number;
  /** When the oldest was asked. */
  readonly since: number | undefined;
}

/** What waits for a person in each workspace, for metrics. Nothing is counted until someone asks. */
export class WaitingApprovals {
  last: readonly Waiting[] = [];
  readonly #store: Store;
  readonly #approvals: Approvals;
  #counting: Promise<void> | undefined;

  constructor(store: Store, approvals: Approvals) {
    this.#store = store;
    this.#approvals = approvals;
  }

  /** Resolves once `last` is recent. */
  refresh(): Promise<void> {
    this.#counting ??= this.#count().finally(() =>
      setTimeout(() => (this.#counting = undefined), COUNT_APPROVALS_EVERY_MS).unref(),
    );
    return this.#counting;
  }

  async #count(): Promise<void> {
    const counted: Waiting[] = [];
    for (const { name: workspace } of listWorkspaces(this.#store.documents)) {
      const pending = await this.#approvals.list(workspace, { limit: MAX_COUNTED_APPROVALS });
      const times = pending.map(({ askedAt }) => Date.parse(askedAt));
      counted.push({ workspace, count: times.length, since: times.length > 0 ? Math.min(...times) : undefined });
    }
    this.last = counted;
  }
}
