import { setImmediate as nextTurn } from "node:timers/promises";
import {
  type CallToolResult,
  Client,
  type ClientOptions,
  ProtocolError,
  ProtocolErrorCode,
  specTypeSchemas,
} from "@modelcontextprotocol/client";
import type { StartedCall } from "../../module-rpc/call-limiter.ts";
import { VERSION } from "../../platform/version.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { type Call, type CallHooks, UndeliveredError } from "../../proto/module/call.ts";
import type { Declaration } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { type OnProgress, Progress } from "../../proto/module/progress.ts";
import { headersOfTrace } from "../../proto/telemetry/trace.ts";
import { KiB, MAX_TIMER_MS, MiB, SECOND } from "../../proto/units.ts";
import { check, describeValidationError } from "../../proto/validation.ts";
import { forcedEnding } from "../forced-ending.ts";
import { FLOODED, lineOf, ModuleLog } from "../module-log.ts";
import type { Launched } from "../module-process.ts";
import { NETWORK_ADVICE, withAdvice } from "../sandbox/advice.ts";
import type { ExitStatus } from "../sandbox/sandbox.ts";
import type { SupervisedProcess } from "../supervisor.ts";
import { declareServer, type ServerTools } from "./declaration.ts";
import { ListedTool, ToolPage } from "./listed-tool.ts";
import { Pipes } from "./pipes.ts";

const REQUEST_OPTIONS = { timeout: 20 * SECOND };
export const MAX_LIST_CHARACTERS = MiB;
export const MAX_PAGES = 100;
/** Leaves room for advice in a failure's detail. */
const MAX_QUOTED_CHARACTERS = 15 * KiB;
/** A call's own deadline comes as a cancellation. */
const NO_TIMEOUT = MAX_TIMER_MS;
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

  start({ tool, input, context }: Call, _input: string, hooks: CallHooks): StartedCall {
    const name = `${this.#launched.name}.${tool}`;
    const known = this.#tools?.byName.get(tool);
    if (!known || known.digest !== context.toolDigest) {
      const why = `the server has changed or dropped ${name} since it was approved; see \`pcx approvals\``;
      throw new UndeliveredError("denied", `denied: ${why}`);
    }
    const leaving = new AbortController();
    const progressToken = hooks.progress && ++this.#lastToken;
    if (hooks.progress) this.#listeners.set(progressToken, hooks.progress);
    const _meta = (context.trace || progressToken) && { ...headersOfTrace(context.trace), progressToken };
    const mark = this.#mark();
    // `callTool` would compile the server's schema here, outside the sandbox.
    const done = this.#client
      .request(
        {
          method: "tools/call",
          params: {
            name: known.ownName,
            arguments: input as JsonObject,
            ...(_meta && { _meta }),
          },
        },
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
        const listed = await this.#list();
        this.#tools = declareServer(this.#launched.name, this.#client.getServerVersion(), listed);
      }
    } catch (error) {
      this.stop(`was stopped, since it hung or gave no usable list of tools: ${messageOf(error)}`);
    }
    this.#listing = undefined;
  }

  async #list(): Promise<ListedTool[]> {
    const tools = new Map<string, ListedTool>();
    const asked = new Set<string | undefined>();
    let characters = 0;
    for (let cursor: string | undefined; asked.size < MAX_PAGES; ) {
      const listed = await this.#client.request(
        { method: "tools/list", params: { cursor } },
        ToolPage,
        REQUEST_OPTIONS,
      );
      characters += stringifyJson(listed.tools).length;
      if (characters > MAX_LIST_CHARACTERS) break;
      for (const tool of listed.tools.flatMap((each) => this.#usable(each))) tools.set(tool.name, tool);
      asked.add(cursor);
      cursor = listed.nextCursor ?? undefined;
      // An empty cursor is one like any other. A server that means the end by it starts again, and so repeats itself.
      if (asked.has(cursor)) return [...tools.values()];
    }
    throw new Error(`its list is past ${MAX_LIST_CHARACTERS / MiB} MB or ${MAX_PAGES} pages`);
  }

  #usable(listed: unknown): ListedTool[] {
    const checked = check(ListedTool, listed);
    if (!checked.errors) return [checked.value];
    const name = stringifyJson((listed as { name?: unknown } | null)?.name ?? null).slice(0, 200);
    const message = `the tool ${name} is left out: ${checked.errors.slice(0, 3).map(describeValidationError).join("; ")}`;
    if (this.#log.admit(message.length)) this.#launched.log({ level: "warn", message });
    return [];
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
    const isInvalid = error instanceof ProtocolError && error.code === ProtocolErrorCode.InvalidParams;
    const text = messageOf(error).slice(0, MAX_QUOTED_CHARACTERS);
    const detail = withAdvice(`${tool} failed: ${text}`, await this.#adviceOn(text, mark));
    return new PcxError(isInvalid ? "invalid" : "upstream_failed", detail);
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

/** Keys under MCP's own prefix are about one connection, and not for the next. */
function replyOf({ content, structuredContent, _meta = {} }: CallToolResult): CallToolResult {
  const own = Object.entries(_meta).filter(([key]) => !key.startsWith("io.modelcontextprotocol/"));
  return {
    content,
    structuredContent: structuredContent ?? undefined,
    _meta: own.length > 0 ? Object.fromEntries(own) : undefined,
  };
}

function textOf({ content, structuredContent }: CallToolResult): string {
  const texts = content.flatMap((block) => (block.type === "text" ? block.text : []));
  return texts.join("\n") || stringifyJson(structuredContent ?? "it gave no reason");
}
