import { setTimeout as sleep } from "node:timers/promises";
import { CallLimiter, type StartedCall } from "../module-rpc/call-limiter.ts";
import { lazy } from "../platform/descriptors.ts";
import { type Failure, failureOf, PcxError } from "../proto/failure.ts";
import { type Call, type CallHooks, type LogLine, UndeliveredError } from "../proto/module/call.ts";
import type { Declaration } from "../proto/module/declaration.ts";
import { missingGrants } from "../proto/module/grants.ts";
import { type JsonObject, toJsonText } from "../proto/module/json.ts";
import { DEFAULT_MODULE_LIMITS, type ModuleSpec } from "../proto/module/spec.ts";
import { MAX_TIMER_MS, MiB, SECOND } from "../proto/units.ts";
import { type Launched, ModuleProcess } from "./module-process.ts";

const loadServerProcess = lazy(() => import("./mcp/server-process.ts"));

const FIRST_BACK_OFF_MS = 50;
const MAX_BACK_OFF_MS = 30 * SECOND;
/** A call waits out a back-off up to this long. During a longer one it is refused at once. */
const MAX_WAIT_MS = SECOND;
export const MAX_OPEN_INPUT_CHARACTERS = 256 * MiB;

export interface ModuleStatus {
  readonly workspace: string;
  readonly name: string;
  readonly version?: string;
  /** A `failing` one is started again by a call, once its back-off has passed. */
  readonly health: "starting" | "running" | "failing";
  readonly pid?: number;
  readonly running: number;
  readonly waiting: number;
  /** Crashes and failed starts since it last answered a call. */
  readonly failures: number;
  readonly lastError?: string;
  /** A package turned the GIL of its free-threaded Python back on. */
  readonly gilTurnedOn?: boolean;
}

/** One process of a module, whatever it speaks. */
export type SupervisedProcess = Pick<ModuleProcess, "declared" | "ended" | "ending" | "pid" | "start" | "stop"> & {
  /** Of one whose tools can change as it runs. */
  readonly latest?: Declaration | undefined;
  readonly gilTurnedOn?: boolean;
};

export interface Supervision {
  launch(): Promise<Launched>;
  log(line: LogLine): void;
  /** It has had no call for its idle time. */
  onIdle(): void;
}

interface Ready {
  readonly process: SupervisedProcess;
  readonly declaration: Declaration;
  /** Names what it asks for and was not given. */
  readonly missing: string;
}

/** Keeps one process running for one spec while calls come: starts it on demand, and backs off when it fails. */
export class Supervisor {
  readonly spec: ModuleSpec;
  readonly #supervision: Supervision;
  readonly #limiter: CallLimiter;
  readonly #stopping = new AbortController();
  /** From the wish for a process until that process is gone. */
  #life: { readonly declared: Promise<Declaration>; readonly over: Promise<void> } | undefined;
  #process: SupervisedProcess | undefined;
  #ready: Ready | undefined;
  #failures = 0;
  #lastFailure: Failure | undefined;
  #retryAt = 0;
  #users = 0;
  #openCharacters = 0;
  /** Set while it is retired. */
  #graceMs: number | undefined;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(spec: ModuleSpec, supervision: Supervision) {
    this.spec = spec;
    this.#supervision = supervision;
    this.#limiter = new CallLimiter(spec.name, 0);
  }

  get idle(): boolean {
    return this.#users === 0;
  }

  /** A retired one is idle as soon as its open calls have ended, and `graceMs` has passed. */
  setRetired(retired: boolean, graceMs = 0): void {
    this.#graceMs = retired ? graceMs : undefined;
    this.#watchIdle();
  }

  describe(): Promise<Declaration> {
    return this.#use(0, async () => this.#ready?.process.latest ?? this.#ensureProcess());
  }

  call(call: Call, hooks: CallHooks): Promise<JsonObject> {
    const input = toJsonText(call.input, `the request to ${this.spec.name}.${call.tool}`);
    return this.#use(input.length, async () => {
      if (!this.#ready) this.#ensureProcess();
      const output = await this.#limiter.pass(call, hooks.signal, () => this.#begin(call, input, hooks));
      this.#failures = 0;
      return output;
    });
  }

  /** For good. Resolves once its process is gone. */
  async stop(cause: string): Promise<void> {
    clearTimeout(this.#idleTimer);
    this.#stopping.abort(cause);
    this.#process?.stop(cause);
    await this.#life?.over;
  }

  status(): ModuleStatus {
    return {
      workspace: this.spec.workspace,
      name: this.spec.name,
      version: (this.#ready?.process.latest ?? this.#ready?.declaration)?.version,
      health: this.#ready ? (this.#ready.missing ? "failing" : "running") : this.#life ? "starting" : "failing",
      pid: this.#process?.pid,
      running: this.#limiter.running,
      waiting: this.#limiter.waiting,
      failures: this.#failures,
      lastError: this.#ready?.missing || this.#lastFailure?.detail,
      gilTurnedOn: this.#process?.gilTurnedOn || undefined,
    };
  }

  async #use<Result>(characters: number, work: () => Promise<Result>): Promise<Result> {
    if (this.#openCharacters + characters > MAX_OPEN_INPUT_CHARACTERS) {
      const limit = `${MAX_OPEN_INPUT_CHARACTERS / MiB} MB`;
      throw new UndeliveredError("overloaded", `${limit} of calls wait for ${this.spec.name}; try again soon`);
    }
    this.#users++;
    this.#openCharacters += characters;
    clearTimeout(this.#idleTimer);
    try {
      return await work();
    } finally {
      this.#users--;
      this.#openCharacters -= characters;
      this.#watchIdle();
    }
  }

  #watchIdle(): void {
    if (!this.idle || this.#stopping.signal.aborted) return;
    const idleMs = this.#graceMs ?? this.spec.limits?.idleMs ?? DEFAULT_MODULE_LIMITS.idleMs;
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(this.#supervision.onIdle, Math.min(idleMs, MAX_TIMER_MS));
  }

  #begin(call: Call, input: string, hooks: CallHooks): StartedCall {
    if (!this.#ready) throw this.#refusal();
    if (this.#ready.missing) throw new UndeliveredError("denied", this.#ready.missing);
    return this.#ready.process.start(call, input, hooks);
  }

  #refusal(advice = ""): UndeliveredError {
    const { code = "unavailable", detail = `the module ${this.spec.name} was stopped` } = this.#lastFailure ?? {};
    return new UndeliveredError(code, detail + advice);
  }

  #ensureProcess(): Promise<Declaration> {
    if (this.#life) return this.#life.declared;
    const waitMs = this.#retryAt - performance.now();
    if (waitMs > MAX_WAIT_MS) throw this.#refusal(` (it is tried again in ${Math.ceil(waitMs / SECOND)} s)`);
    const declared = this.#start(waitMs);
    const over = declared.then(
      () => this.#outlive(),
      () => this.#refuseWaiting(),
    );
    this.#life = { declared, over };
    return declared;
  }

  async #start(waitMs: number): Promise<Declaration> {
    const { name, grants } = this.spec;
    const { signal } = this.#stopping;
    try {
      if (waitMs > 0) await sleep(waitMs);
      const Process = "command" in this.spec.source ? (await loadServerProcess()).ServerProcess : ModuleProcess;
      const process: SupervisedProcess = new Process(await this.#supervision.launch(), () => this.#holdCalls(process));
      this.#process = process;
      if (signal.aborted) process.stop(signal.reason);
      const declaration = await process.declared;
      if (!declaration || process.ending) throw new PcxError("unavailable", `it ${await process.ended}`);
      const lacks = missingGrants(declaration.grants, grants).join("; ");
      const missing = lacks && `the module ${name} asks for more than it is given; under its grants, add ${lacks}`;
      this.#ready = { process, declaration, missing };
      this.#supervision.log(missing ? { level: "error", message: missing } : { level: "info", message: "started" });
      this.#limiter.setConcurrency(declaration.concurrency);
      return declaration;
    } catch (error) {
      const { code, detail } = failureOf(error);
      this.#fail({ code, detail: `the module ${name} did not start: ${detail}` });
      throw this.#refusal();
    }
  }

  #holdCalls(process: SupervisedProcess): void {
    if (this.#ready?.process !== process) return;
    this.#ready = undefined;
    this.#limiter.setConcurrency(0);
  }

  /** Waits for a running process to end. The calls that it never saw get the next one. */
  async #outlive(): Promise<void> {
    const cause = await this.#process?.ended;
    if (this.#stopping.signal.aborted) {
      this.#supervision.log({ level: "info", message: `the module ${cause}` });
      return this.#refuseWaiting();
    }
    this.#fail({ code: "unavailable", detail: `the module ${this.spec.name} ${cause}` });
    this.#life = this.#process = undefined;
    if (this.#limiter.waiting === 0) return;
    if (this.#retryAt - performance.now() > MAX_WAIT_MS) this.#refuseWaiting();
    else this.#ensureProcess();
  }

  #refuseWaiting(): void {
    this.#life = this.#process = undefined;
    // With no process ready, each call that the gate lets through is refused as it begins.
    this.#limiter.setConcurrency(Number.POSITIVE_INFINITY);
    this.#limiter.setConcurrency(0);
  }

  #fail(failure: Failure): void {
    this.#lastFailure = failure;
    this.#retryAt = performance.now() + Math.min(FIRST_BACK_OFF_MS * 2 ** this.#failures++, MAX_BACK_OFF_MS);
    this.#supervision.log({ level: "error", message: failure.detail });
  }
}
