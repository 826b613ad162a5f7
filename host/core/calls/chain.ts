import type { Signal } from "../../../platform/signal.ts";
import type { LogLine } from "../../../proto/module/call.ts";
import { Effect } from "../../../proto/module/declaration.ts";
import type { Json } from "../../../proto/module/json.ts";
import type { OnProgress } from "../../../proto/module/progress.ts";
import type { Trace } from "../../../proto/telemetry/trace.ts";
import type { Party } from "../auth/principal.ts";

/** What a call inherits from the one above it. The host keeps it; nothing that a module says can change it. */
export interface Chain {
  readonly requestId: string;
  readonly trace?: Trace | undefined;
  readonly workspace: string;
  /** Who first asked, with which token, and from where. */
  readonly caller: string;
  readonly tokenId?: string | undefined;
  readonly client?: string | undefined;
  readonly workflow?: string | undefined;
  readonly run?: string | undefined;
  readonly step?: string | undefined;
  /** How many runs led to this call. */
  readonly nesting?: number | undefined;
  /** Only reads are delivered. Any other call is checked, and answered from its reply's type. */
  readonly dry?: boolean | undefined;
  readonly deadline: number;
  /** How many calls are open above this one. */
  readonly depth: number;
  /** The tool that is making this call, whose effect caps all below it. */
  readonly above?: { readonly tool: string; readonly effect: Effect } | undefined;
  readonly signal: Signal;
  /** Hears the first log lines of this call and of those below it. */
  readonly onLog?: ((line: LogLine & { readonly module: string }) => void) | undefined;
}

/** One call, by one sender. */
export interface Hop {
  readonly id: string;
  readonly party: Party;
  /** MODULE.TOOL, or a tool's RPC path. */
  readonly tool: string;
  readonly input: Json;
  readonly idempotencyKey?: string | undefined;
  readonly onProgress?: OnProgress | undefined;
}

const WEAKEST_FIRST: readonly Effect[] = [Effect.READ, Effect.WRITE, Effect.EXTERNAL];

export function isStronger(effect: Effect, than: Effect): boolean {
  return WEAKEST_FIRST.indexOf(effect) > WEAKEST_FIRST.indexOf(than);
}
