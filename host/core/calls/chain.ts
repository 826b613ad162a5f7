import { subjectIn } from "../../../access/workloads/id.ts";
import type { Signal } from "../../../platform/signal.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import type { LogLine } from "../../../proto/module/call.ts";
import type { Effect } from "../../../proto/module/declaration.ts";
import type { Json } from "../../../proto/module/json.ts";
import type { OnProgress } from "../../../proto/module/progress.ts";
import { authorOf } from "../auth/identity.ts";
import type { Actor, Principal } from "../auth/principal.ts";

/** The context that nested calls inherit. Only the host writes it, so a module cannot forge it. */
export interface CallChain extends Omit<Actor, "principal" | "author"> {
  readonly requestId: string;
  /** The address that the original request came from. */
  readonly client?: string | undefined;
  readonly workflow?: string | undefined;
  readonly run?: string | undefined;
  readonly step?: string | undefined;
  /** Only reads are delivered. Any other call is checked, and answered from its reply's type. */
  readonly dry?: boolean | undefined;
  readonly deadline: number;
  /** How many calls are open above this one. */
  readonly depth: number;
  /** The tool that is making this call, whose effect caps all below it. */
  readonly above?: { readonly tool: string; readonly effect: Effect } | undefined;
  readonly signal: Signal;
  /** Receives the first log lines of this call and of those below it. */
  readonly onLog?: ((line: LogLine & { readonly module: string }) => void) | undefined;
}

/** One tool call in a chain. */
export interface ChainedCall {
  readonly id: string;
  readonly principal: Principal;
  /** MODULE.TOOL, or a tool's RPC path. */
  readonly tool: string;
  readonly input: Json;
  readonly idempotencyKey?: string | undefined;
  readonly onProgress?: OnProgress | undefined;
}

export function actorOfCall(chain: CallChain, { principal }: ChainedCall, documents: Documents): Actor {
  const { workspace, caller, tokenId, nesting, trace } = chain;
  // A workload acts only in its own workspace, and the owner has no stored token.
  const home = subjectIn(tokenId) ? workspace : (documents.get("token", tokenId ?? "")?.workspace ?? DEFAULT_WORKSPACE);
  const author = authorOf({ caller: { workspace: home, name: caller } });
  return { principal, workspace, caller, author, tokenId, nesting, trace };
}
