import type { Signal } from "../platform/signal.ts";
import type { Named } from "../proto/config/documents.ts";
import { errorOf, hasCode, PcxError } from "../proto/failure.ts";
import { parseJson, stringifyJson } from "../proto/json.ts";
import { type Call, type CallHooks, UndeliveredError } from "../proto/module/call.ts";
import type { Declaration } from "../proto/module/declaration.ts";
import { isObject, type Json, type JsonObject, MAX_MESSAGE_BYTES, toJsonText } from "../proto/module/json.ts";
import { MAX_DECLARATION_BYTES, parseDeclaration } from "../proto/module/parse-declaration.ts";
import { MAX_PROGRESS_REPORTS, Progress } from "../proto/module/progress.ts";
import type { ModuleSpec } from "../proto/module/spec.ts";
import { TestRun, TRIAL_MS, type Trial } from "../proto/module/trial.ts";
import {
  callbackSchema,
  type Header,
  joinLines,
  MAX_OPEN_CALLBACKS,
  MAX_REPLY_LOG_CHARACTERS,
  type Reply,
  replySchema,
  splitLines,
} from "../proto/module/wire.ts";
import { KiB, MAX_TIMER_MS, SECOND } from "../proto/units.ts";

const DESCRIBE_TIMEOUT_MS = 60 * SECOND;
/** With time to fetch and unpack dependencies, and to wait behind other trials. */
const TRIAL_TIMEOUT_MS = 5 * TRIAL_MS;
const RETIRE_TIMEOUT_MS = 5 * SECOND;
/** Leaves time for the server's own timeout error to arrive, which says whether the tool had started. */
const GRACE_MS = 200;
const MAX_DETAIL_CHARACTERS = 16 * KiB;
/** Leaves room for escapes in the log and the failure. */
const MAX_HEAD_CHARACTERS = 16 * MAX_REPLY_LOG_CHARACTERS;

const specTexts = new WeakMap<ModuleSpec, string>();

/** `mesh.requests.send`, bound to a node's or a gateway's address. */
export type Send = (
  body: Uint8Array,
  options: {
    readonly timeoutMs: number;
    readonly signal?: Signal;
    readonly onCallback?: (body: Uint8Array) => Promise<Uint8Array>;
  },
) => Promise<Uint8Array>;

/** Starts the module if need be. It answers even when it asks for more than `spec` gives; its calls do not. */
export async function describeOnNode(send: Send, spec: ModuleSpec, signal?: Signal): Promise<Declaration> {
  const request = joinLines(stringifyJson({ op: "describe" } satisfies Header), stringifyJson(spec));
  const bytes = await send(request, { timeoutMs: DESCRIBE_TIMEOUT_MS, signal }).catch(rethrowUndelivered);
  return parseDeclaration(outputOf(readReply(bytes, MAX_DECLARATION_BYTES, spec)));
}

/**
 * Runs a custom module once, locked down, to read its declaration and run its tests. Fails as `invalid` if the module
 * does not start, and as `unavailable` if the node lacks its runtime or a sandbox. Failed tests are a result.
 */
export async function trialOnNode(send: Send, spec: ModuleSpec, signal?: Signal): Promise<Trial> {
  const request = joinLines(stringifyJson({ op: "trial" } satisfies Header), stringifyJson(spec));
  const bytes = await send(request, { timeoutMs: TRIAL_TIMEOUT_MS, signal }).catch(rethrowUndelivered);
  const { declaration, tests } = outputOf(readReply(bytes, 2 * MAX_DECLARATION_BYTES, spec));
  return { declaration: parseDeclaration(declaration), tests: TestRun.parse(tests) };
}

/** Has every process of a module end with its last open call, but for the one that runs `current`. */
export async function retireOnNode(
  send: Send,
  { workspace, name }: Named,
  current: ModuleSpec | undefined,
): Promise<void> {
  const header: Header = { op: "retire", workspace, name };
  await send(joinLines(stringifyJson(header), stringifyJson(current) ?? ""), { timeoutMs: RETIRE_TIMEOUT_MS });
}

/**
 * Behaves as `RunningModule.call`. The server has already put the call's log lines in the `modules` log;
 * `hooks.log` hears the first of them as the call ends.
 */
export async function callOnNode(send: Send, spec: ModuleSpec, call: Call, hooks: CallHooks): Promise<JsonObject> {
  const { context } = call;
  const tool = `${spec.name}.${call.tool}`;
  const timeLeftMs = Math.min(context.deadline - Date.now(), MAX_TIMER_MS - GRACE_MS);
  if (hooks.signal.aborted) throw new UndeliveredError("cancelled", `${tool} was cancelled, and had not started`);
  if (timeLeftMs <= 0) throw new UndeliveredError("timeout", `${tool} passed its deadline, and had not started`);

  const header: Header = { op: "call", tool: call.tool, timeLeftMs, context, wantsProgress: hooks.progress && true };
  const input = toJsonText(call.input, `the request to ${tool}`);
  const bytes = await send(joinLines(stringifyJson(header), textOf(spec), input), {
    timeoutMs: timeLeftMs + GRACE_MS,
    signal: hooks.signal,
    onCallback: callbackHandler(hooks, tool),
  }).catch(rethrowUndelivered);

  const reply = readReply(bytes, MAX_MESSAGE_BYTES, spec);
  for (const line of reply.log ?? []) hooks.log(line);
  return outputOf(reply);
}

function textOf(spec: ModuleSpec): string {
  const text = specTexts.get(spec) ?? stringifyJson(spec);
  specTexts.set(spec, text);
  return text;
}

/** The server puts its failures in its reply, so this code is the mesh's own: no handler saw the request. */
function rethrowUndelivered(error: unknown): never {
  throw hasCode(error, "unavailable") ? new UndeliveredError(error.code, error.message) : error;
}

function callbackHandler(hooks: CallHooks, tool: string): (body: Uint8Array) => Promise<Uint8Array> {
  let open = 0;
  let reports = 0;
  return async (body) => {
    if (open >= MAX_OPEN_CALLBACKS) {
      throw new PcxError("overloaded", `${tool} has ${MAX_OPEN_CALLBACKS} requests open; wait for some to end`);
    }
    const [head, text] = splitLines(body);
    const question = callbackSchema.safeParse(parseWithin(head, MAX_HEAD_CHARACTERS)).data;
    const value = parseWithin(text, MAX_MESSAGE_BYTES);
    if (!question || value === undefined) throw new PcxError("invalid", `${tool} made a request that cannot be read`);
    if (question.op === "progress") {
      for (const report of Progress.array().safeParse(value).data ?? []) {
        if (++reports <= MAX_PROGRESS_REPORTS) hooks.progress?.(report);
      }
      return joinLines("null");
    }
    open++;
    try {
      if (question.op === "publish") return await hooks.publish(question.event, value).then(() => joinLines("null"));
      const { op: _, ...nested } = question;
      return joinLines(toJsonText(await hooks.call({ input: value, ...nested }), `the reply of ${nested.tool}`));
    } finally {
      open--;
    }
  };
}

/** With a failure, `output` is the failed tool's result, if it gave one. */
type ReadReply = Reply & { readonly output: JsonObject | undefined };

function readReply(bytes: Uint8Array, maxOutput: number, { name }: ModuleSpec): ReadReply {
  const [head, text] = splitLines(bytes);
  const reply: Reply | undefined =
    head === "{}" ? {} : replySchema.safeParse(parseWithin(head, MAX_HEAD_CHARACTERS)).data;
  const output = parseWithin(text, maxOutput);
  if (reply && isObject(output)) return { output: output as JsonObject, ...reply };
  if (reply?.failure) return { output: undefined, ...reply };
  throw new PcxError("outcome_unknown", `the process that runs ${name} sent a reply that cannot be read`);
}

function outputOf({ failure, undelivered, output }: ReadReply): JsonObject {
  if (!failure) return output as JsonObject;
  const detail = failure.detail.slice(0, MAX_DETAIL_CHARACTERS);
  const { code, approval } = failure;
  throw undelivered ? new UndeliveredError(code, detail, { approval }) : errorOf({ code, detail, approval }, output);
}

function parseWithin(text: string | undefined, maxLength: number): Json | undefined {
  try {
    return text === undefined || text.length > maxLength ? undefined : parseJson(text);
  } catch {
    return undefined;
  }
}
