import type { Signal } from "../../platform/signal.ts";
import type { CallerSpec } from "../config/caller.ts";
import { PcxError } from "../failure.ts";
import type { Trace } from "../telemetry/trace.ts";
import type { Declaration } from "./declaration.ts";
import type { Json, JsonObject } from "./json.ts";
import type { OnProgress } from "./progress.ts";

/** Whose rights one hop of a call is checked against. */
export interface Sender {
  readonly kind: "caller" | "module" | "workflow" | "agent";
  readonly name: string;
}

/** What the host knows about a call. Plain JSON, and never taken from a module. */
export interface CallContext {
  readonly id: string;
  readonly workspace: string;
  /** The caller who first asked. */
  readonly caller: string;
  readonly sender: Sender;
  /** Milliseconds since 1970, by the clock of the process that holds this value. */
  readonly deadline: number;
  readonly dry?: boolean;
  /** The workflow whose step this call is, or is below. */
  readonly workflow?: string;
  readonly run?: string;
  readonly step?: string;
  readonly idempotencyKey?: string;
  readonly trace?: Trace | undefined;
  /** The sender's `dirs` patterns. Left out, it sees no directory. */
  readonly dirs?: readonly string[];
  /** The module's settings in this workspace, with secrets opened. */
  readonly settings?: JsonObject;
  /** For an MCP server's tool: what was approved. The node refuses the call if the tool is no longer that. */
  readonly toolDigest?: string;
  /** Only for a module that runs in a gateway. */
  readonly origin?: CallOrigin;
}

/** What a gateway needs to check and log the requests of a call. */
export interface CallOrigin {
  readonly requestId: string;
  readonly tokenId?: string;
  readonly client?: string;
  /** The sender's. */
  readonly rights: CallerSpec;
  /** If set, what it may ask of each of its hosts, as a connection's `allow` would say it. */
  readonly hostPaths?: readonly { readonly host: string; readonly allow: readonly string[] }[] | undefined;
}

export interface Call {
  /** Without the module's name. */
  readonly tool: string;
  readonly input: Json;
  readonly context: CallContext;
}

export interface NestedCall {
  /** MODULE.TOOL, or the tool's RPC path. */
  readonly tool: string;
  readonly input: Json;
  readonly idempotencyKey?: string;
  /** Can only shorten the parent's deadline. */
  readonly timeoutMs?: number;
}

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export interface LogLine {
  readonly level: LogLevel;
  readonly message: string;
  readonly fields?: JsonObject;
}

/**
 * A call's way back to whoever made it. What a module passes here is untrusted. No hook is used once the call has
 * ended; a nested call that is still open then is for the hooks' owner to cancel.
 */
export interface CallHooks {
  readonly signal: Signal;
  call(nested: NestedCall): Promise<Json>;
  publish(event: string, payload: Json): Promise<void>;
  log(line: LogLine): void;
  /** Set only if the caller listens. */
  readonly progress?: OnProgress | undefined;
}

/** A module that takes calls, in this process or in a sandbox. */
export interface RunningModule {
  readonly declaration: Declaration;
  /**
   * Ends by the deadline (`timeout`) or on the signal (`cancelled`), whatever the module does. Fails with a
   * `PcxError`: an `UndeliveredError` if the tool never saw the call, `outcome_unknown` if its process died first.
   */
  call(call: Call, hooks: CallHooks): Promise<JsonObject>;
}

/** The one failure after which any call may be sent again. The code cannot tell that: a module may use any code. */
export class UndeliveredError extends PcxError {}

/** The call found no process ready to take it, so another process, or a later try, may do better. */
export function foundNoCapacity(error: unknown): boolean {
  return error instanceof UndeliveredError && (error.code === "unavailable" || error.code === "overloaded");
}
