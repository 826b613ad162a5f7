import type { Approval } from "./approvals.ts";

/** Begins the id of each question that a `confirm` rule asks. */
export const HELD_PREFIX = "req_";

/** The `detail` of a question that a `confirm` rule asked. Characters that would not show are spelled out. */
export interface HeldRequest {
  readonly caller: string;
  /** The agent, workflow or module that acts for the caller. */
  readonly sender?: string | undefined;
  readonly run?: string | undefined;
  readonly step?: string | undefined;
  readonly rule: string;
  /** For a tool call, whose arguments are the body. */
  readonly tool?: string | undefined;
  readonly connection?: string | undefined;
  readonly method?: string | undefined;
  readonly url?: string | undefined;
  /** Those that can change its meaning. */
  readonly headers?: readonly (readonly [name: string, value: string])[] | undefined;
  readonly body: string;
  /** The body is not UTF-8, so each byte that is not printable ASCII is written as `\xNN`. */
  readonly escaped?: true | undefined;
  /** In a list: the characters of the body that were left out. */
  readonly omitted?: number | undefined;
}

export function heldRequestOf({ id, detail }: Approval): HeldRequest | undefined {
  return id.startsWith(HELD_PREFIX) ? (detail as HeldRequest | undefined) : undefined;
}
