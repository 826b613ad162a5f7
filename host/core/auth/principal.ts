import type { Identity } from "../../../access/directory.ts";
import { hasRight } from "../../../access/name-rules.ts";
import { rightsOfCaller } from "../../../access/rights.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { CallOrigin, Sender } from "../../../proto/module/call.ts";
import { shortName, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import type { Trace } from "../../../proto/telemetry/trace.ts";
import { authorOf } from "./identity.ts";

/** Whoever makes a tool call (a caller, module, workflow step or agent), with the rights that it is checked against. */
export interface Principal {
  readonly sender: Sender;
  /** The rights that a gateway checks its outbound requests against. */
  readonly rights: CallerSpec;
  readonly hostPaths?: CallOrigin["hostPaths"];
  /** The granted directories that it sees. */
  readonly dirs: readonly string[];
  /** Whether it might be allowed to call some tool of the module. */
  mayUse(module: string): boolean;
  mayCall(tool: string): boolean;
  /** The error for a tool that `mayCall` refuses. */
  refusal(tool: string): PcxError;
  /** Any further check, made once the tool's declaration is known. */
  checkTool?(module: string, tool: ToolDeclaration): PcxError | undefined;
}

export function noSuchTool(tool: string): PcxError {
  return new PcxError("not_found", `there is no tool ${tool}; \`pcx tools\` lists those that you can call`);
}

export function callerPrincipal(caller: Named & CallerSpec): Principal {
  const rights = rightsOfCaller(caller);
  const { tools = [], dirs = [] } = rights;
  return {
    sender: { kind: "caller", name: caller.name },
    rights: caller,
    dirs,
    mayUse: (module) => tools.some((pattern) => couldMatchBelow(shortName(pattern), `${module}.`)),
    mayCall: (tool) => hasRight(rights, "tools", tool),
    // The same error as for a missing tool, so that a caller cannot discover tools that it has no right to.
    refusal: noSuchTool,
  };
}

function couldMatchBelow(pattern: string, prefix: string): boolean {
  const [fixed = ""] = pattern.split("*", 1);
  return fixed.startsWith(prefix) || (pattern !== fixed && prefix.startsWith(fixed));
}

/** A principal at work through the API or a tool, with the caller whose request led to that work. */
export interface Actor {
  readonly principal: Principal;
  readonly workspace: string;
  /** The original caller, as logs name them. */
  readonly caller: string;
  /** The same caller, as the audit log and approvals name them. */
  readonly author: string;
  readonly tokenId?: string | undefined;
  /** How many workflow runs led to it. */
  readonly nesting?: number | undefined;
  readonly trace?: Trace | undefined;
}

/** What a run or a conversation stores of the actor that began it. */
export interface Initiator extends Pick<Actor, "author"> {
  /** The author, or the trigger, run, module or agent that acted for them. */
  readonly startedBy: string;
}

export function actorOfRequest({
  identity,
  workspace,
  trace,
}: { identity: Identity } & Pick<Actor, "workspace" | "trace">): Actor {
  const { caller, tokenId } = identity;
  return {
    workspace,
    principal: callerPrincipal(caller),
    caller: caller.name,
    author: authorOf(identity),
    tokenId,
    trace,
  };
}

export function nameOf({ principal: { sender }, author }: Actor): string {
  return sender.kind === "caller" ? author : `${sender.kind} ${sender.name}`;
}

export function initiatorOf(actor: Actor): Initiator {
  return { startedBy: nameOf(actor), author: actor.author };
}

export function isPerson({ principal }: Actor): boolean {
  return principal.sender.kind === "caller" && principal.rights.kind === "person";
}

type Usable = "workflows" | "agents";

export function mayUse({ principal }: Actor, list: Usable, name: string): boolean {
  return hasRight(rightsOfCaller(principal.rights), list, name);
}

/** A person sees all of a workspace. Anyone else sees the workflows that they may use. */
export function maySee(actor: Actor, workflow: string): boolean {
  return isPerson(actor) || mayUse(actor, "workflows", workflow);
}

export function requireRight(actor: Actor, list: Usable, wanted: string): void {
  if (mayUse(actor, list, wanted)) return;
  const { kind, name } = actor.principal.sender;
  throw new PcxError("denied", `denied: ${wanted} is not among the ${list} of ${kind} ${name}; add it there`);
}
