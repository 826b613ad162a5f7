import { rightsOfCaller } from "../../../access/rights.ts";
import { matchesName } from "../../../access/wildcards.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import type { Chain } from "../calls/chain.ts";
import { authorOf, type Principal } from "./identity.ts";
import { callerParty, type Party } from "./principal.ts";

/** Whoever asks something of a workflow or an agent, through the API or through a tool. */
export interface Actor {
  readonly workspace: string;
  readonly party: Party;
  /** Who first asked, as logs name them, and as approvals do. */
  readonly caller: string;
  readonly author: string;
  readonly tokenId?: string | undefined;
  /** How many runs led to this. */
  readonly nesting: number;
  readonly trace?: Chain["trace"];
}

export function actorOfRequest({
  principal,
  workspace,
  trace,
}: { principal: Principal } & Pick<Actor, "workspace" | "trace">): Actor {
  const { caller, tokenId } = principal;
  return {
    workspace,
    party: callerParty(caller),
    caller: caller.name,
    author: authorOf(principal),
    tokenId,
    nesting: 0,
    trace,
  };
}

export function actorOfCall(
  { workspace, caller, tokenId, nesting = 0, trace }: Chain,
  party: Party,
  documents: Documents,
): Actor {
  const home = documents.get("token", tokenId ?? "")?.workspace ?? DEFAULT_WORKSPACE;
  return {
    workspace,
    party,
    caller,
    author: authorOf({ caller: { workspace: home, name: caller } }),
    tokenId,
    nesting,
    trace,
  };
}

export function nameOf({ party: { sender }, author }: Actor): string {
  return sender.kind === "caller" ? author : `${sender.kind} ${sender.name}`;
}

export function isPerson({ party }: Actor): boolean {
  return party.sender.kind === "caller" && party.rights.kind === "person";
}

type Usable = "workflows" | "agents";

export function mayUse({ party }: Actor, list: Usable, name: string): boolean {
  return rightsOfCaller(party.rights)[list]?.some((pattern) => matchesName(pattern, name)) ?? false;
}

/** A person sees all of a workspace. Anyone else sees the workflows that they may use. */
export function maySee(actor: Actor, workflow: string): boolean {
  return isPerson(actor) || mayUse(actor, "workflows", workflow);
}

export function requireRight(actor: Actor, list: Usable, wanted: string): void {
  if (mayUse(actor, list, wanted)) return;
  const { kind, name } = actor.party.sender;
  throw new PcxError("denied", `denied: ${wanted} is not among the ${list} of ${kind} ${name}; add it there`);
}
