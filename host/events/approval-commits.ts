/** The events of approvals that are configuration. The log of commits is their record, so a cursor loses none. */
import { unlessRaced } from "../../mesh/compare-and-set.ts";
import type { EventQueue } from "../../mesh/events.ts";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Change, Mesh } from "../../mesh/mesh.ts";
import type { Approval } from "../../proto/api/approvals.ts";
import { documentKey } from "../../proto/config/documents.ts";
import { approvalDecided, approvalRequested, type BuiltInEvent } from "../../proto/events.ts";
import type { Store } from "../core/store/store.ts";

const CURSOR = "cursor/commits";
const COMMITS_A_READ = 100;

export class ApprovalCommits {
  readonly #mesh: Mesh;
  readonly #store: Store;
  readonly #events: EventQueue;
  /** The last commit that this host knows to be published. */
  #done = 0;

  constructor(mesh: Mesh, store: Store, events: EventQueue) {
    this.#mesh = mesh;
    this.#store = store;
    this.#events = events;
  }

  /** Starts a cursor at the present commit, unless there is one. The first to listen hears of what already waits. */
  async begin(): Promise<void> {
    const { sequence } = this.#store.replica;
    const pending = this.#store.documents.list("approval").filter(({ status }) => status === "pending");
    if (await this.#mesh.state.get("events", CURSOR)) return;
    for (const approval of pending) await this.#events.publish(approvalRequested(approval));
    await unlessRaced(this.#mesh.state.put("events", CURSOR, encodeJson(sequence), 0));
  }

  /** For when nothing listens any more, so that a later listener is not told of the time between. */
  end(): Promise<void> {
    return this.#mesh.state.delete("events", CURSOR);
  }

  /** Publishes the events of the next commits, if there are any. */
  async follow(): Promise<void> {
    const { state, config } = this.#mesh;
    const { sequence } = this.#store.replica;
    if (this.#done >= sequence) return;
    const stored = await state.get("events", CURSOR);
    if (!stored) return this.begin();
    const after = decodeJson<number>(stored.value);
    // No further than the replica, which says who listens.
    const commits = after < sequence ? await config.read(after, Math.min(sequence - after, COMMITS_A_READ)) : [];
    for (const event of commits.flatMap(({ changes }) => changes.flatMap(eventsOf))) await this.#events.publish(event);
    const last = commits.at(-1)?.sequence ?? after;
    if (last > after) await state.put("events", CURSOR, encodeJson(last), stored.revision);
    this.#done = last;
  }
}

function eventsOf({ key, before, after }: Change): BuiltInEvent[] {
  if (!after || !key.startsWith(documentKey("approval", ""))) return [];
  const approval = after.value as Approval;
  if (!before) return approval.status === "pending" ? [approvalRequested(approval)] : [];
  return approval.decidedAt === (before.value as Approval).decidedAt ? [] : [approvalDecided(approval)];
}
