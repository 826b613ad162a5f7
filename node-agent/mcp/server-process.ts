import {
  type CallToolResult,
  Client,
  type ClientOptions,
  ProtocolError,
  ProtocolErrorCode,
  type Tool,
} from "@modelcontextprotocol/client";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { type Call, UndeliveredError } from "../../proto/module/call.ts";
import type { StartedCall } from "../../proto/module/call-gate.ts";
import type { Declaration } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { headersOfTrace } from "../../proto/trace.ts";
import { MAX_TIMER_MS, MiB, SECOND } from "../../proto/units.ts";
import { VERSION } from "../../proto/version.ts";
import { forcedEnding } from "../forced-ending.ts";
import { FLOODED, lineOf, ModuleLog } from "../module-log.ts";
import type { Launched } from "../module-process.ts";
import type { Ending } from "../sandbox/sandbox.ts";
import type { SupervisedProcess } from "../supervisor.ts";
import { declareServer, type ServerTools } from "./declaration.ts";
import { Pipes } from "./pipes.ts";

const PATIENCE = { timeout: 20 * SECOND };
const MAX_LIST_CHARACTERS = MiB;
const MAX_PAGES = 100;
/** A call's own deadline comes as a cancellation. */
const NO_TIMEOUT = MAX_TIMER_MS;
const LIST_AGAIN_AFTER_MS = 100;

/** One process of an MCP server. It is offered nothing: no roots, no sampling and no way to call a tool. */
export class ServerProcess implements SupervisedProcess {
  readonly declared: Promise<Declaration | undefined>;
  readonly ended: Promise<string>;
  ending = false;
  readonly #launched: Launched;
  readonly #onEnding: () => void;
  readonly #log = new ModuleLog(() => this.stop(FLOODED));
  readonly #pipes: Pipes;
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

  start({ tool, input, context }: Call): StartedCall {
    const name = `${this.#launched.name}.${tool}`;
    const known = this.#tools?.byName.get(tool);
    if (!known || known.digest !== context.toolDigest) {
      const why = `the server has changed or dropped ${name} since it was approved; see \`pcx approvals\``;
      throw new UndeliveredError("denied", `denied: ${why}`);
    }
    const leaving = new AbortController();
    // `callTool` would compile the server's schema here, outside the sandbox.
    const done = this.#client
      .request(
        {
          method: "tools/call",
          params: {
            name: known.ownName,
            arguments: input as JsonObject,
            ...(context.trace && { _meta: headersOfTrace(context.trace) }),
          },
        },
        { signal: leaving.signal, timeout: NO_TIMEOUT },
      )
      .then(
        (result) => replyOf(name, result),
        (error) => Promise.reject(this.#failureOf(name, error)),
      );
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
      await this.#client.connect(this.#pipes, PATIENCE);
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.#pipes.onmessage = this.#pipes.onclose = undefined;
      this.#client = this.#newClient("auto");
      await this.#client.connect(this.#pipes, PATIENCE);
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

  async #list(): Promise<Tool[]> {
    const tools = new Map<string, Tool>();
    const asked = new Set<string | undefined>();
    let characters = 0;
    for (let cursor: string | undefined; asked.size < MAX_PAGES; ) {
      const listed = await this.#client.request({ method: "tools/list", params: { cursor } }, PATIENCE);
      characters += JSON.stringify(listed.tools).length;
      if (characters > MAX_LIST_CHARACTERS) break;
      for (const tool of listed.tools) tools.set(tool.name, tool);
      asked.add(cursor);
      cursor = listed.nextCursor;
      // An empty cursor is one like any other. A server that means the end by it starts again, and so repeats itself.
      if (asked.has(cursor)) return [...tools.values()];
    }
    throw new Error(`its list is past ${MAX_LIST_CHARACTERS / MiB} MB or ${MAX_PAGES} pages`);
  }

  #failureOf(tool: string, error: unknown): PcxError {
    if (this.#cause) return new PcxError("outcome_unknown", `${tool} did not finish: the module ${this.#cause}`);
    const isInvalid = error instanceof ProtocolError && error.code === ProtocolErrorCode.InvalidParams;
    return new PcxError(isInvalid ? "invalid" : "upstream_failed", `${tool} failed: ${messageOf(error)}`);
  }

  async #finish(ending: Ending): Promise<string> {
    const cause = this.#cause ?? this.#explain(ending);
    this.stop(cause);
    await Promise.all([this.#pipes.close(), this.#launched.release()]);
    return cause;
  }

  #explain(ending: Ending): string {
    const { lastErrors } = this.#log;
    const forced = forcedEnding(ending, lastErrors, this.#launched.bounds);
    if (forced) return forced;
    const { exitCode } = ending;
    const lastWords = lastErrors.match(/^\w*Error\b.*/gm)?.at(-1) ?? lastErrors.trim().split("\n").at(-1) ?? "";
    const isWalledOut = /EACCES|permission denied|cannot find|no module named/i.test(lastWords);
    const advice = isWalledOut ? "; if that is its own code, name the folder under `code`" : "";
    return `exited with code ${exitCode}${lastWords && `: ${lastWords.slice(0, 1000)}`}${advice}`;
  }
}

function replyOf(tool: string, { content, structuredContent, isError }: CallToolResult): JsonObject {
  if (!isError) return { content, structuredContent } as JsonObject;
  const text = content.flatMap((block) => (block.type === "text" ? block.text : [])).join("\n");
  throw new PcxError("upstream_failed", `${tool} failed: ${text}`);
}
