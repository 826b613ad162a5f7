import { hasRight } from "../access/name-rules.ts";
import type { StartedCall } from "../module-rpc/call-limiter.ts";
import { FAILURE_CODES, type Failure, failureOf, messageOf, PcxError } from "../proto/failure.ts";
import { parseJson, stringifyJson } from "../proto/json.ts";
import type { Call, CallHooks, LogLine } from "../proto/module/call.ts";
import { type Declaration, Effect } from "../proto/module/declaration.ts";
import type { Frame } from "../proto/module/frames.ts";
import { type DirectoryGrant, directoryNamed } from "../proto/module/grants.ts";
import { isObject, type JsonObject, toJsonText } from "../proto/module/json.ts";
import { MAX_DECLARATION_BYTES, parseDeclaration } from "../proto/module/parse-declaration.ts";
import { declarationHash } from "../proto/module/trial.ts";
import { MAX_OPEN_CALLBACKS } from "../proto/module/wire.ts";
import { MiB, SECOND } from "../proto/units.ts";
import { forcedEnding } from "./forced-ending.ts";
import { FrameStream } from "./frame-stream.ts";
import { FLOODED, lineOf, ModuleLog } from "./module-log.ts";
import type { Programs } from "./programs.ts";
import { withAdvice } from "./sandbox/advice.ts";
import type { Bounds, Confined, ExitStatus } from "./sandbox/sandbox.ts";

export const START_TIMEOUT_MS = 20 * SECOND;
export const CANCEL_TIMEOUT_MS = 2 * SECOND;
/** How long a process that has closed its stream gets to exit by itself, and so to say why. */
const EXIT_TIMEOUT_MS = 500;
export const MAX_UNREAD_BYTES = 512 * MiB;

export interface Launched {
  readonly name: string;
  readonly confined: Confined;
  readonly bounds: Bounds;
  readonly directories: readonly DirectoryGrant[];
  readonly programs: Programs;
  /** The hash of the one declaration that it may make. */
  readonly declared?: string;
  /** What to add to an error, if the sandbox is its likely cause. */
  readonly adviceOn?: ((error: string) => string | undefined) | undefined;
  /** For lines that belong to no call. */
  readonly log: (line: LogLine) => void;
  /** Removes its code. */
  readonly release: () => Promise<void>;
}

interface OpenCall {
  readonly tool: string;
  readonly hooks: CallHooks;
  readonly directories: readonly DirectoryGrant[];
  resolve(output: JsonObject): void;
  reject(error: PcxError): void;
  /** Stops its programs. Made on first use. */
  programs?: AbortController;
  /** Set once it is cancelled. */
  hangTimer?: NodeJS.Timeout;
}

/** One module process. All that it sends is untrusted: a protocol error ends it, and fails its calls with the cause. */
export class ModuleProcess {
  /** Undefined if it ended first. */
  readonly declared: Promise<Declaration | undefined>;
  /** Says why, as in "crashed with exit code 1". Never rejects. */
  readonly ended: Promise<string>;
  /** It should get no more calls. */
  ending = false;
  gilTurnedOn = false;
  readonly #launched: Launched;
  readonly #stream: FrameStream;
  readonly #log = new ModuleLog(() => this.stop(FLOODED));
  /** Not a `Map`, for the reason that `Roster` gives. */
  readonly #calls: Record<number, OpenCall> = {};
  readonly #onEnding: () => void;
  #declaration: Declaration | undefined;
  #onDeclared: (declaration: Declaration | undefined) => void = () => {};
  #cause: string | undefined;
  #lastCall = 0;
  #openRequests = 0;

  /** `onEnding` is told as soon as the process should get no more calls. */
  constructor(launched: Launched, onEnding: () => void) {
    const { confined, log } = launched;
    this.#launched = launched;
    this.#onEnding = () => {
      this.ending = true;
      onEnding();
    };
    this.#log.follow(confined.stdout, "info", log);
    this.#log.follow(confined.stderr, "warn", log);
    confined.stdin.end();
    this.#stream = new FrameStream(confined.channel, {
      onFrame: (frame, bytes) => this.#receive(frame, bytes),
      onClose: (garbage) => {
        if (garbage) this.stop(`was stopped for sending malformed data: ${garbage}`);
        this.#onEnding();
        setTimeout(confined.kill, EXIT_TIMEOUT_MS).unref();
      },
    });
    const late = `was stopped, having declared nothing in ${START_TIMEOUT_MS / SECOND} s; it must call module.run()`;
    const startTimer = setTimeout(() => this.stop(late), START_TIMEOUT_MS);
    this.declared = new Promise<Declaration | undefined>((resolve) => {
      this.#onDeclared = resolve;
    }).finally(() => clearTimeout(startTimer));
    this.ended = confined.ended.then((ending) => this.#finish(ending));
  }

  get pid(): number | undefined {
    return this.#launched.confined.pid;
  }

  /** `input` is the call's input as JSON text. */
  start({ tool, context }: Call, input: string, hooks: CallHooks): StartedCall {
    this.#lastCall = (this.#lastCall % 0xffff_ffff) + 1;
    const id = this.#lastCall;
    const visible = this.#launched.directories.filter(({ name }) => hasRight(context, "dirs", name));
    const done = new Promise<JsonObject>((resolve, reject) => {
      this.#calls[id] = { tool, hooks, directories: visible, resolve, reject };
    });
    this.#send({ id, call: { tool, input, context: stringifyJson(context), directories: visible } });
    return { done, cancel: (reason) => this.#cancel(id, reason) };
  }

  stop(cause: string): void {
    this.#cause ??= cause;
    this.#onEnding();
    this.#launched.confined.kill();
  }

  #send(frame: Frame): void {
    if (this.#stream.unreadBytes <= MAX_UNREAD_BYTES) this.#stream.send(frame);
    else this.stop(`was stopped, having left ${MAX_UNREAD_BYTES / MiB} MB unread`);
  }

  #cancel(id: number, reason: PcxError): void {
    const call = this.#calls[id];
    if (!call) return;
    const hung = `was stopped because it hung: ${call.tool} ignored its cancellation for ${CANCEL_TIMEOUT_MS / SECOND} s`;
    call.hangTimer = setTimeout(() => this.stop(hung), CANCEL_TIMEOUT_MS);
    call.programs?.abort();
    this.#send({ id, cancel: failureOf(reason) });
  }

  #receive(frame: Frame, bytes: number): void {
    if (this.#cause) return;
    const { parent = 0, log, failure, output } = frame;
    if (frame.gilTurnedOn) this.gilTurnedOn = true;
    if (!this.#declaration) this.#declare(frame.declaration);
    else if (output !== undefined || failure) this.#settle(frame);
    else if (frame.toolCall || frame.event || frame.program) void this.#answer(frame);
    else if (!log) throw new Error("a frame of a kind that a module does not send");
    else if (this.#log.admit(bytes)) (this.#liveCall(parent)?.hooks ?? this.#launched).log(lineOf(log));
  }

  #declare(text: string | undefined): void {
    if (text === undefined || Buffer.byteLength(text) > MAX_DECLARATION_BYTES)
      throw new Error("no declaration, or too long a one");
    try {
      const declaration = parseDeclaration(JSON.parse(text));
      const { declared } = this.#launched;
      if (declared && declared !== declarationHash(declaration)) {
        throw new Error("it declares something other than what was approved; install it again, as a new version");
      }
      this.#declaration = declaration;
      this.#onDeclared(declaration);
    } catch (error) {
      this.stop(`was stopped: ${messageOf(error)}`);
    }
  }

  #settle({ id, output = "{}", failure }: Frame): void {
    const call = this.#calls[id];
    const reply: unknown = parseJson(output);
    if (!call || !isObject(reply)) throw new Error(call ? "a reply that is no JSON object" : "a reply to no call");
    this.#close(id, call);
    if (!failure) call.resolve(reply as JsonObject);
    else call.reject(this.#errorOf(failure));
  }

  /** Only an error that the module did not expect may be the sandbox's doing. */
  #errorOf({ code, detail }: Failure): PcxError {
    if (code !== "internal" && FAILURE_CODES.includes(code)) return new PcxError(code, detail);
    return new PcxError("internal", withAdvice(detail, this.#launched.adviceOn?.(detail ?? "")));
  }

  #close(id: number, call: OpenCall): void {
    delete this.#calls[id];
    clearTimeout(call.hangTimer);
    call.programs?.abort();
  }

  #liveCall(id: number): OpenCall | undefined {
    const call = this.#calls[id];
    return call?.hangTimer ? undefined : call;
  }

  async #answer(frame: Frame): Promise<void> {
    const { id, parent = 0 } = frame;
    const call = this.#liveCall(parent);
    this.#openRequests++;
    try {
      if (!call) throw new PcxError("cancelled", "the call has ended, so its context can no longer be used");
      if (this.#openRequests > MAX_OPEN_CALLBACKS) {
        throw new PcxError("overloaded", `the module has ${MAX_OPEN_CALLBACKS} requests open; wait for some to end`);
      }
      this.#send({ id, output: toJsonText((await this.#perform(frame, call)) ?? null, "the answer") });
    } catch (error) {
      this.#send({ id, failure: failureOf(error) });
    }
    this.#openRequests--;
  }

  async #perform({ toolCall, event, program }: Frame, call: OpenCall): Promise<unknown> {
    if (toolCall) return call.hooks.call({ ...toolCall, input: parseJson(toolCall.input) });
    if (event) return call.hooks.publish(event.name, parseJson(event.payload));
    if (!program) return undefined;
    const directory = directoryNamed(call.directories, program.directory);
    const reads = this.#declaration?.tools.find(({ name }) => name === call.tool)?.effect === Effect.READ;
    call.programs ??= new AbortController();
    return this.#launched.programs.run(
      program,
      { ...directory, write: directory.write && !reads },
      call.programs.signal,
    );
  }

  async #finish(ending: ExitStatus): Promise<string> {
    const { name, programs, release } = this.#launched;
    const cause = this.#cause ?? this.#explain(ending);
    this.stop(cause);
    this.#onDeclared(undefined);
    for (const [id, call] of Object.entries(this.#calls)) {
      this.#close(Number(id), call);
      call.reject(new PcxError("outcome_unknown", `${name}.${call.tool} did not finish: the module ${cause}`));
    }
    await Promise.all([programs.ended(), release()]);
    return cause;
  }

  #explain(ending: ExitStatus): string {
    const { lastErrors } = this.#log;
    const forced = forcedEnding(ending, lastErrors, this.#launched.bounds);
    if (forced) return forced;
    const { exitCode } = ending;
    const lastWords = lastErrors.match(/^(error: |[\w.]*Error\b).*/gm)?.at(-1) ?? lastErrors.trim().split("\n").at(-1);
    if (exitCode === 0 && !this.#declaration) return "exited without calling module.run()";
    // After garbage, HTTP/2 hangs up by itself, and the bindings exit.
    if (exitCode === 0) return "closed its channel, by exiting or by sending malformed data";
    const crash = `crashed with exit code ${exitCode}${lastWords ? `: ${lastWords.slice(0, 1000)}` : ""}`;
    return withAdvice(crash, this.#launched.adviceOn?.(crash));
  }
}
