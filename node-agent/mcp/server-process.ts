import { setImmediate as nextTurn } from "node:timers/promises";
import {
  type CallToolResult,
  Client,
  type ClientOptions,
  ProtocolError,
  specTypeSchemas,
} from "@modelcontextprotocol/client";
import type { StartedCall } from "../../module-rpc/call-limiter.ts";
import { declareServer, type ServerTools } from "../../module-rpc/mcp/declaration.ts";
import {
  codeOf,
  MAX_QUOTED_CHARACTERS,
  NO_TIMEOUT,
  paramsOf,
  replyOf,
  textOf,
} from "../../module-rpc/mcp/tool-call.ts";
import { listServerTools } from "../../module-rpc/mcp/tool-list.ts";
import { VERSION } from "../../platform/version.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import type { Call, CallHooks } from "../../proto/module/call.ts";
import type { Declaration } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { type OnProgress, Progress } from "../../proto/module/progress.ts";
import { SECOND } from "../../proto/units.ts";
import { forcedEnding } from "../forced-ending.ts";
import { FLOODED, lineOf, ModuleLog } from "../module-log.ts";
import type { Launched } from "../module-process.ts";
import { NETWORK_ADVICE, withAdvice } from "../sandbox/advice.ts";
import type { ExitStatus } from "../sandbox/sandbox.ts";
import type { SupervisedProcess } from "../supervisor.ts";
import { Pipes } from "./pipes.ts";

const REQUEST_OPTIONS = { timeout: 20 * SECOND };
const LIST_AGAIN_AFTER_MS = 100;

/** Where a process's counters stood as a call began. */
interface Mark {
  readonly errorCharacters: number;
  readonly denials: number;
}

/** One process of an MCP server. It is offered nothing: no roots, no sampling and no way to call a tool. */
export class ServerProcess implements SupervisedProcess {
  readonly declared: Promise<Declaration | undefined>;
  readonly ended: Promise<string>;
  ending = false;
  readonly #launched: Launched;
  readonly #onEnding: () => void;
  readonly #log = new ModuleLog(() => this.stop(FLOODED));
  readonly #pipes: Pipes;
  /** By progress token. */
  readonly #listeners = new Map<unknown, OnProgress>();
  #lastToken = 0;
  #client = this.#newClient("legacy");
  #tools: ServerTools | undefined;
  #listing: Promise<void> | undefined;
  #listIsStale = false;
  #cause: string | undefined;

  constructor(launched: Launched, onEnding: () => void) {
    const { confined, log } = launched;
    this.#launched = launched;
    this.#onEnding = onEnding;
    this.#log.follow(confined.stderr, "warn", log);
    this.#pipes = new Pipes(confined, {
      onText: (message) => this.#log.admit(message.length) && message.trim() && log(lineOf({ level: "info", message })),
      admit: (bytes) => this.#log.admit(bytes),
      onMisuse: (cause) => this.stop(cause),
      onProgress: (params) => {
        const progress = Progress.safeParse(params).data;
        if (progress) this.#listeners.get(params.progressToken)?.(progress);
      },
    });
    this.ended = confined.ended.then((ending) => this.#finish(ending));
    this.declared = this.#connect().then(
      () => this.#refresh().then(() => this.latest),
      (error) => void this.stop(`was stopped, since it did not answer as an MCP server does: ${messageOf(error)}`),
    );
  }

  get pid(): number | undefined {
    return this.#launched.confined.pid;
  }

  get latest(): Declaration | undefined {
    return this.#tools?.declaration;
  }

  start(call: Call, _input: string, hooks: CallHooks): StartedCall {
    const name = `${this.#launched.name}.${call.tool}`;
    const progressToken = hooks.progress && ++this.#lastToken;
    const params = paramsOf(name, call, this.#tools, progressToken);
    const leaving = new AbortController();
    if (hooks.progress) this.#listeners.set(progressToken, hooks.progress);
    const mark = this.#mark();
    // `callTool` would compile the server's schema here, outside the sandbox.
    const done = this.#client
      .request(
        { method: "tools/call", params },
        // Of no one revision, so that a result is not lost for `structuredContent` that is no object.
        specTypeSchemas.CallToolResult,
        { signal: leaving.signal, timeout: NO_TIMEOUT },
      )
      .then(
        async (result) => {
          if (result.isError) throw await this.#toolErrorOf(name, result, mark);
          return replyOf(result) as JsonObject;
        },
        async (error) => Promise.reject(await this.#failureOf(name, error, mark)),
      )
      .finally(() => this.#listeners.delete(progressToken));
    const cancel = ({ message }: PcxError): void => {
      leaving.abort(message);
      // A server does not answer a cancellation, so only this tells whether it has hung.
      void this.#refresh();
    };
    return { done, cancel };
  }

  stop(cause: string): void {
    this.#cause ??= cause;
    this.ending = true;
    this.#onEnding();
    this.#launched.confined.kill();
  }

  #newClient(mode: NonNullable<ClientOptions["versionNegotiation"]>["mode"]): Client {
    const tools = { autoRefresh: false, debounceMs: LIST_AGAIN_AFTER_MS, onChanged: () => void this.#refresh() };
    return new Client({ name: "pcx", version: VERSION }, { versionNegotiation: { mode }, listChanged: { tools } });
  }

  /** The older handshake comes first, since some servers exit at any other opening. */
  async #connect(): Promise<void> {
    try {
      await this.#client.connect(this.#pipes, REQUEST_OPTIONS);
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.#pipes.onmessage = this.#pipes.onclose = undefined;
      this.#client = this.#newClient("auto");
      await this.#client.connect(this.#pipes, REQUEST_OPTIONS);
    }
  }

  #refresh(): Promise<void> {
    this.#listIsStale = true;
    this.#listing ??= this.#listUntilFresh();
    return this.#listing;
  }

  async #listUntilFresh(): Promise<void> {
    try {
      while (this.#listIsStale) {
        this.#listIsStale = false;
        const listed = await listServerTools(this.#client, REQUEST_OPTIONS, (message) => {
          if (this.#log.admit(message.length)) this.#launched.log({ level: "warn", message });
        });
        this.#tools = declareServer(this.#launched.name, this.#client.getServerVersion(), listed);
      }
    } catch (error) {
      this.stop(`was stopped, since it hung or gave no usable list of tools: ${messageOf(error)}`);
    }
    this.#listing = undefined;
  }

  #mark(): Mark {
    return { errorCharacters: this.#log.errorCharacters, denials: this.#launched.confined.networkDenials?.() ?? 0 };
  }

  /** Many servers tell their client only that a tool failed, and print the cause. */
  async #adviceOn(error: string, mark: Mark): Promise<string | undefined> {
    // Standard error is another pipe, and may be read just after the reply.
    await nextTurn();
    const { adviceOn } = this.#launched;
    const advice = adviceOn?.(error) ?? adviceOn?.(this.#log.errorsSince(mark.errorCharacters));
    return advice ?? (this.#mark().denials > mark.denials ? NETWORK_ADVICE : undefined);
  }

  async #toolErrorOf(tool: string, result: CallToolResult, mark: Mark): Promise<PcxError> {
    const text = textOf(result);
    const advice = await this.#adviceOn(text, mark);
    const content = advice ? [...result.content, { type: "text", text: advice }] : result.content;
    const detail = withAdvice(`${tool} failed: ${text.slice(0, MAX_QUOTED_CHARACTERS)}`, advice);
    return new PcxError("upstream_failed", detail, { result: { ...replyOf(result), content, isError: true } });
  }

  async #failureOf(tool: string, error: unknown, mark: Mark): Promise<PcxError> {
    if (this.#cause) return new PcxError("outcome_unknown", `${tool} did not finish: the module ${this.#cause}`);
    const text = messageOf(error).slice(0, MAX_QUOTED_CHARACTERS);
    const detail = withAdvice(`${tool} failed: ${text}`, await this.#adviceOn(text, mark));
    return new PcxError(codeOf(error), detail);
  }

  async #finish(ending: ExitStatus): Promise<string> {
    const cause = this.#cause ?? this.#explain(ending);
    this.stop(cause);
    await Promise.all([this.#pipes.close(), this.#launched.release()]);
    return cause;
  }

  #explain(ending: ExitStatus): string {
    const { lastErrors } = this.#log;
    const forced = forcedEnding(ending, lastErrors, this.#launched.bounds);
    if (forced) return forced;
    const { exitCode } = ending;
    const lastWords = lastErrors.match(/^\w*Error\b.*/gm)?.at(-1) ?? lastErrors.trim().split("\n").at(-1) ?? "";
    const wasRefusedAFile = /EACCES|permission denied|cannot find|no module named/i.test(lastWords);
    const advice = wasRefusedAFile ? "; if that is its own code, name the folder under `code`" : "";
    const exit = `exited with code ${exitCode}${lastWords && `: ${lastWords.slice(0, 1000)}`}`;
    return withAdvice(exit, this.#launched.adviceOn?.(exit)) + advice;
  }
}
