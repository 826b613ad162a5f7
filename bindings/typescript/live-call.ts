import { failureOf, type PcxError } from "../../proto/failure.ts";
import type { CallContext, CallHooks, LogLevel, Sender } from "../../proto/module/call.ts";
import type { ProgramRequest, ProgramResult } from "../../proto/module/frames.ts";
import type { DirectoryGrant } from "../../proto/module/grants.ts";
import type { Json, JsonObject } from "../../proto/module/json.ts";
import type { Settings } from "../../proto/module/settings.ts";
import { headersOfTrace } from "../../proto/telemetry/trace.ts";
import { type CallOptions, type Context, type Host, type Log, ModuleError } from "./context.ts";

/** What is on the far side of a call's context: the host itself, or the stream to the node agent. */
export interface Outside extends Omit<CallHooks, "signal"> {
  /** Only a sandbox has these. */
  readonly directories?: readonly DirectoryGrant[];
  readonly exec?: (request: ProgramRequest) => Promise<ProgramResult>;
}

export interface Declared {
  readonly settings: Settings;
  checkEvent(event: string, payload: object): Json;
}

/** Most calls use little of their context, so its costly parts are made on first use. */
export class LiveCall implements Context {
  readonly id: string;
  readonly workspace: string;
  readonly caller: string;
  readonly sender: Sender;
  readonly run: string | undefined;
  readonly step: string | undefined;
  readonly dry: boolean;
  readonly idempotencyKey: string | undefined;
  readonly settings: Settings;
  readonly #trace: CallContext["trace"];
  readonly #deadline: number;
  readonly #declared: Declared;
  readonly #outside: Outside;
  #controller: AbortController | undefined;
  #ended = false;

  constructor(context: CallContext, declared: Declared, outside: Outside) {
    this.id = context.id;
    this.workspace = context.workspace;
    this.caller = context.caller;
    this.sender = context.sender;
    this.run = context.run;
    this.step = context.step;
    this.dry = context.dry ?? false;
    this.idempotencyKey = context.idempotencyKey;
    this.settings = declared.settings;
    this.#trace = context.trace;
    this.#deadline = context.deadline;
    this.#declared = declared;
    this.#outside = outside;
  }

  get traceHeaders(): Record<string, string> {
    return headersOfTrace(this.#trace);
  }

  get timeLeftMs(): number {
    return Math.max(0, this.#deadline - Date.now());
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  get directories(): readonly DirectoryGrant[] {
    return this.#outside.directories ?? [];
  }

  get exec(): Context["exec"] {
    return (name, args, { dir, cwd = "", env = {}, stdin = "", timeoutMs, alone = false }) =>
      this.#ask(() => {
        if (!this.#outside.exec) throw new ModuleError("denied", `${name} cannot be run: there is no sandbox here`);
        return this.#outside.exec({ name, args, directory: dir, cwd, env, stdin, timeoutMs, alone });
      });
  }

  get host(): Host {
    return {
      call: <Reply>(tool: string, request: object = {}, { idempotencyKey, timeoutMs }: CallOptions = {}) =>
        this.#ask(
          () => this.#outside.call({ tool, input: request as Json, idempotencyKey, timeoutMs }) as Promise<Reply>,
        ),
    };
  }

  get publish(): Context["publish"] {
    return (event, payload = {}) =>
      this.#ask(() => this.#outside.publish(event, this.#declared.checkEvent(event, payload)));
  }

  get log(): Log {
    const at = (level: LogLevel) => (message: string, fields?: object) => {
      if (!this.#ended) this.#outside.log({ level, message: String(message), fields: fields as JsonObject });
    };
    return Object.assign(at("info"), { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") });
  }

  /** With a reason, the handler is still at work, and its signal aborts. */
  end(reason?: PcxError): void {
    this.#ended = true;
    if (!reason) return;
    this.#controller ??= new AbortController();
    this.#controller.abort(new ModuleError(reason.code, reason.message));
  }

  async #ask<Answer>(request: () => Promise<Answer>): Promise<Answer> {
    if (this.#ended) throw new ModuleError("cancelled", "the call has ended, so its context can no longer be used");
    try {
      return await request();
    } catch (error) {
      const { code, detail } = failureOf(error);
      throw new ModuleError(code, detail);
    }
  }
}
