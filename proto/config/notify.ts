import type { EventName } from "../events.ts";

export interface StoredRule {
  /** Names the notices that wait for it. It outlasts an edit of the rule. */
  readonly id: string;
  readonly on: readonly EventName[];
  readonly connection: string;
  readonly to?: readonly string[] | undefined;
}

/** A workspace's rules. `secret` holds their paths by id, since a chat webhook's path is its key. */
export interface NotifyDocument {
  readonly workspace: string;
  readonly rules: readonly StoredRule[];
  readonly secret: string;
}
