import { LRUCache } from "lru-cache";
import type { Signal } from "../platform/signal.ts";
import type { Named } from "../proto/config/documents.ts";
import { failureOf, PcxError, resultOfError } from "../proto/failure.ts";
import { parseJson, stringifyJson } from "../proto/json.ts";
import { type Call, type CallHooks, type LogLine, UndeliveredError } from "../proto/module/call.ts";
import type { Declaration } from "../proto/module/declaration.ts";
import { type Json, type JsonObject, toJsonText } from "../proto/module/json.ts";
import { ProgressSender } from "../proto/module/progress.ts";
import { type ModuleSpec, parseSpec } from "../proto/module/spec.ts";
import type { Trial } from "../proto/module/trial.ts";
import {
  type Callback,
  type Header,
  joinLines,
  MAX_REPLY_LOG_CHARACTERS,
  MAX_REPLY_LOG_LINES,
  type Reply,
  splitLines,
} from "../proto/module/wire.ts";
import { KiB, MiB } from "../proto/units.ts";

const MAX_CACHED_SPEC_CHARACTERS = 8 * MiB;
const MAX_DETAIL_CHARACTERS = 16 * KiB;

/** One record of the `modules` log. */
export interface ModuleLogRecord extends LogLine {
  readonly at: string;
  readonly workspace: string;
  readonly module: string;
  /** The process that ran it. */
  readonly node: string;
  /** The call's id, for a line that belongs to one. */
  readonly call?: string;
  readonly run?: string;
  readonly step?: string;
}

export interface ModuleServer {
  /** This process's name. */
  readonly node: string;
  describe(spec: ModuleSpec, request: WireRequest): Promise<Declaration> | Declaration;
  /** Behaves as `RunningModule.call`. */
  call(spec: ModuleSpec, call: Call, hooks: CallHooks, request: WireRequest): Promise<JsonObject>;
  trial?(spec: ModuleSpec, signal: Signal): Promise<Trial>;
  retire?(module: Named, current: ModuleSpec | undefined): void;
  record(record: ModuleLogRecord): void;
}

/** What `mesh.requests.serve` hands its handler. */
export interface WireRequest {
  readonly body: Uint8Array;
  readonly signal: Signal;
  callback(body: Uint8Array): Promise<Uint8Array>;
}

/** The handler, for `mesh.requests.serve`, that answers `callOnNode` and `describeOnNode`. It never throws. */
export function moduleHandler(server: ModuleServer): (request: WireRequest) => Promise<Uint8Array> {
  const specs = new LRUCache<string, ModuleSpec>({
    maxSize: MAX_CACHED_SPEC_CHARACTERS,
    sizeCalculation: (_spec, text) => text.length,
  });

  function specOf(text: string): ModuleSpec {
    const known = specs.get(text);
    if (known) return known;
    const spec = parseSpec(parseJson(text));
    // A copy, since a slice would keep the whole request alive.
    specs.set(Buffer.from(text).toString(), spec);
    return spec;
  }

  async function answer(request: WireRequest, keep: (line: LogLine) => void): Promise<string> {
    const [headerText = "", specText = "", input = ""] = splitLines(request.body);
    const header: Header = parseJson(headerText);
    if (header.op === "retire") {
      server.retire?.(header, specText ? specOf(specText) : undefined);
      return "{}";
    }
    const spec = specOf(specText);
    if (header.op === "describe") return stringifyJson(await server.describe(spec, request));
    if (header.op === "trial" && server.trial) return stringifyJson(await server.trial(spec, request.signal));
    if (header.op !== "call") throw new PcxError("invalid", `${server.node} does not know this request; upgrade it`);

    const { tool, timeLeftMs } = header;
    const context = Object.assign(header.context, { deadline: Date.now() + timeLeftMs });
    const progress =
      header.wantsProgress && new ProgressSender((batch) => ask(request, { op: "progress" }, batch as Json));
    const hooks: CallHooks = {
      progress: progress?.add,
      signal: request.signal,
      call: ({ input, ...nested }) => ask(request, { op: "call", ...nested }, input),
      publish: async (event, payload) => void (await ask(request, { op: "publish", event }, payload)),
      log(line) {
        const { id: call, run, step } = context;
        const { workspace, name: module } = spec;
        server.record({ at: new Date().toISOString(), workspace, module, node: server.node, ...line, call, run, step });
        keep(line);
      },
    };
    const calling = server.call(spec, { tool, input: parseJson(input), context }, hooks, request);
    // A report that came after the reply would be lost.
    const output = await (progress ? calling.finally(() => progress.sent) : calling);
    return toJsonText(output, `the reply of ${spec.name}.${tool}`);
  }

  return async (request) => {
    let log: LogLine[] | undefined;
    let logCharacters = 0;
    const keep = (line: LogLine): void => {
      log ??= [];
      if (log.length >= MAX_REPLY_LOG_LINES) return;
      logCharacters += stringifyJson(line).length;
      if (logCharacters <= MAX_REPLY_LOG_CHARACTERS) log.push(line);
    };
    try {
      const output = await answer(request, keep);
      return joinLines(stringifyJson({ log } satisfies Reply), output);
    } catch (error) {
      const { code, detail, approval } = failureOf(error);
      const failure = { code, detail: detail.slice(0, MAX_DETAIL_CHARACTERS), approval };
      const reply: Reply = { failure, undelivered: error instanceof UndeliveredError, log };
      const result = resultOfError(error);
      return joinLines(stringifyJson(reply), ...(result ? [stringifyJson(result)] : []));
    }
  };
}

async function ask(request: WireRequest, question: Callback, value: Json): Promise<Json> {
  const answer = await request.callback(joinLines(stringifyJson(question), toJsonText(value, "the request")));
  return parseJson(splitLines(answer)[0] ?? "");
}
