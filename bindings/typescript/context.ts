import { FAILURE_CODES, type FailureCode, PcxError } from "../../proto/failure.ts";
import type { LogLevel, Sender } from "../../proto/module/call.ts";
import type { ProgramResult } from "../../proto/module/frames.ts";
import type { DirectoryGrant } from "../../proto/module/grants.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Settings } from "../../proto/module/settings.ts";

export interface CallOptions {
  readonly idempotencyKey?: string;
  /** Can only shorten the time left. */
  readonly timeoutMs?: number;
}

export interface Host {
  /** Calls a tool of a module in `uses`, by `MODULE.TOOL` or by RPC path. Fails with a `ModuleError`. */
  call<Reply = JsonObject>(tool: string, request?: object, options?: CallOptions): Promise<Reply>;
}

export interface ExecOptions {
  /** The name of one of `ctx.directories`. The program sees no other, and a read tool's program cannot write to it. */
  readonly dir: string;
  /** Below that directory. */
  readonly cwd?: string;
  readonly env?: Readonly<Record<string, string>>;
  readonly stdin?: string;
  /** Can only shorten the time left. */
  readonly timeoutMs?: number;
  /** The program may start no other process. */
  readonly alone?: boolean;
}

type WriteLog = (message: string, fields?: object) => void;

/** `log(…)` is `log.info(…)`. */
export type Log = WriteLog & Readonly<Record<LogLevel, WriteLog>>;

/** One call of a tool. */
export interface Context {
  readonly id: string;
  readonly workspace: string;
  /** The caller who first asked. */
  readonly caller: string;
  /** Who made this very call: that caller, or a module, workflow or agent on the way. */
  readonly sender: Sender;
  /** The workflow run and step that the call is part of. */
  readonly run: string | undefined;
  readonly step: string | undefined;
  /** Part of a dry run. */
  readonly dry: boolean;
  readonly idempotencyKey: string | undefined;
  /** `traceparent` and `tracestate`, for the requests that the module sends by itself. Empty outside a trace. */
  readonly traceHeaders: Readonly<Record<string, string>>;
  readonly timeLeftMs: number;
  /** Aborts when the caller gives up or the time runs out. */
  readonly signal: AbortSignal;
  readonly settings: Settings;
  /** The module's granted directories that the sender may see. */
  readonly directories: readonly DirectoryGrant[];
  /** Runs a granted program to its end, in a sandbox of its own. */
  readonly exec: (program: string, args: readonly string[], options: ExecOptions) => Promise<ProgramResult>;
  readonly host: Host;
  /** Emits a declared event. */
  readonly publish: (event: string, payload?: object) => Promise<void>;
  readonly log: Log;
}

/** Fails a call with a kind that the caller can act on. Any other exception fails it as `internal`. */
export class ModuleError extends PcxError {
  readonly kind: FailureCode;

  constructor(kind: FailureCode, message: string) {
    super(FAILURE_CODES.includes(kind) ? kind : "internal", message);
    this.kind = this.code;
  }
}
