/** How built-in events wait in the `events` bucket, from any process, until a host hands them out. A stored format. */
import { randomBytes } from "node:crypto";
import type { Documents } from "../proto/config/documents.ts";
import type { BuiltInEvent, EventName } from "../proto/events.ts";
import { hasCode } from "../proto/failure.ts";
import { encodeJson } from "./format.ts";
import type { State } from "./mesh.ts";

/** Oldest first. */
export const QUEUED = "queued/";
/** Events whose facts were about to be stored. One that stays here is checked against its fact by a host. */
export const TENTATIVE = "tentative/";

type Subject = Pick<BuiltInEvent, "workspace" | "name">;

export function workflowsHearing(documents: Documents, { workspace, name }: Subject): string[] {
  const hearing = documents.list("workflow", workspace).filter(({ active }) => active?.on?.some(isTriggerFor(name)));
  return hearing.map((workflow) => workflow.name);
}

export function isTriggerFor(name: EventName): (trigger: { readonly event?: string | undefined }) => boolean {
  return ({ event }) => event === name;
}

/** Takes events from the places where they happen. One that is published twice is handed out once. */
export class EventQueue {
  readonly #state: State;
  readonly #documents: Documents;

  constructor(state: State, documents: Documents) {
    this.#state = state;
    this.#documents = documents;
  }

  /** Whether a notify rule or a workflow listens. An event that nothing hears is not stored. */
  isHeard(subject: Subject): boolean {
    const rules = this.#documents.get("notify", subject.workspace)?.rules ?? [];
    return rules.some(({ on }) => on.includes(subject.name)) || workflowsHearing(this.#documents, subject).length > 0;
  }

  /** For a fact that is stored, and whose event is published again if this process dies first. */
  async publish(event: BuiltInEvent): Promise<void> {
    if (this.isHeard(event)) await this.#state.put("events", `${QUEUED}${event.at}/${event.id}`, encodeJson(event));
  }

  /** For a fact about an approval that nobody would come back to. The event is published only if `store` succeeds. */
  async publishAround<T>(
    event: BuiltInEvent<"approval.requested" | "approval.decided">,
    store: () => Promise<T>,
  ): Promise<T> {
    if (!this.isHeard(event)) return store();
    const key = `${TENTATIVE}${event.at}/${randomBytes(8).toString("hex")}`;
    const forget = (): Promise<void> => this.#state.delete("events", key);
    await this.#state.put("events", key, encodeJson(event));
    const stored = await store().catch(async (error: unknown) => {
      const mayBeStored = (["outcome_unknown", "timeout", "unavailable"] as const).some((code) => hasCode(error, code));
      if (!mayBeStored) await forget().catch(() => {});
      throw error;
    });
    // If this fails, the tentative event stands.
    await this.publish(event)
      .then(forget)
      .catch(() => {});
    return stored;
  }
}
