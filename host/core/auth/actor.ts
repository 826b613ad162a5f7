import { rightsOfCaller } from "../../../access/rights.ts";
import { matchesName } from "../../../access/wildcards.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import type { Trace } from "../../../proto/telemetry/trace.ts";
import { authorOf, type Principal } from "./identity.ts";
import { callerParty, type Party } from "./principal.ts";

/** Where a piece of work came from. It stays the same through every nested call. */
export interface Origin {
  readonly workspace: string;
  /** The caller who began it, as logs name them. */
  readonly caller: string;
  readonly tokenId?: string | undefined;
  /** How many workflow runs led to it. */
  readonly nesting?: number | undefined;
  readonly trace?: Trace | undefined;
}

/** A principal that acts on a workflow or an agent, through the API or through a tool. */
export interface Actor extends Origin {
  readonly party: Party;
  /** The original caller, as the audit log and approvals name them. */
  readonly author: string;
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
    trace,
  };
}

export function actorOfCall(
  { workspace, caller, tokenId, nesting, trace }: Origin,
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
