import { hasRight } from "../../../access/name-rules.ts";
import { rightsOfCaller } from "../../../access/rights.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import type { CallOrigin, Sender } from "../../../proto/module/call.ts";
import { shortName, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import type { Trace } from "../../../proto/telemetry/trace.ts";
import { authorOf, type Principal } from "./identity.ts";

/** A sender, with the rights that one hop of a call is checked against. */
export interface Party {
  readonly sender: Sender;
  /** What a gateway holds its requests to. */
  readonly rights: CallerSpec;
  readonly hostPaths?: CallOrigin["hostPaths"];
  /** The granted directories that it sees. */
  readonly dirs: readonly string[];
  /** Whether any tool of the module could be its to call. */
  mayUse(module: string): boolean;
  mayCall(tool: string): boolean;
  /** What it is told when `mayCall` says no. */
  refusal(tool: string): PcxError;
  /** What else stands in the way, once the tool is known. */
  objectionTo?(module: string, tool: ToolDeclaration): PcxError | undefined;
}

export function noSuchTool(tool: string): PcxError {
  return new PcxError("not_found", `there is no tool ${tool}; \`pcx tools\` lists those that you can call`);
}

export function callerParty(caller: Named & CallerSpec): Party {
  const rights = rightsOfCaller(caller);
  const { tools = [], dirs = [] } = rights;
  return {
    sender: { kind: "caller", name: caller.name },
    rights: caller,
    dirs,
    mayUse: (module) => tools.some((pattern) => couldMatchBelow(shortName(pattern), `${module}.`)),
    mayCall: (tool) => hasRight(rights, "tools", tool),
    // So that a caller cannot learn what it was not given.
    refusal: noSuchTool,
  };
}

function couldMatchBelow(pattern: string, prefix: string): boolean {
  const [fixed = ""] = pattern.split("*", 1);
  return fixed.startsWith(prefix) || (pattern !== fixed && prefix.startsWith(fixed));
}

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
  return hasRight(rightsOfCaller(party.rights), list, name);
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
