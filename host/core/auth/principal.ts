import { rightsOfCaller } from "../../../access/rights.ts";
import { matchesName } from "../../../access/wildcards.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { CallOrigin, Sender } from "../../../proto/module/call.ts";
import { shortName, type ToolDeclaration } from "../../../proto/module/declaration.ts";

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
  const { tools = [], dirs = [] } = rightsOfCaller(caller);
  const patterns = tools.map(shortName);
  return {
    sender: { kind: "caller", name: caller.name },
    rights: caller,
    dirs,
    mayUse: (module) => patterns.some((pattern) => couldMatchBelow(pattern, `${module}.`)),
    mayCall: (tool) => patterns.some((pattern) => matchesName(pattern, tool)),
    // So that a caller cannot learn what it was not given.
    refusal: noSuchTool,
  };
}

function couldMatchBelow(pattern: string, prefix: string): boolean {
  const [fixed = ""] = pattern.split("*", 1);
  return fixed.startsWith(prefix) || (pattern !== fixed && prefix.startsWith(fixed));
}
