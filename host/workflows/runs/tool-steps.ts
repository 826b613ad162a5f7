import { unescape as percentDecode } from "node:querystring";
import { failureOf, PcxError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { type LogLine, UndeliveredError } from "../../../proto/module/call.ts";
import { Effect, shortName } from "../../../proto/module/declaration.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import { KiB, MINUTE } from "../../../proto/units.ts";
import type { StepLogLine } from "../../../proto/workflow/api.ts";
import type { ToolPermission } from "../../../proto/workflow/documents.ts";
import type { ProgramStep } from "../language/program.ts";
import { type Evaluate, render, renderAddress, renderMap, textOf } from "../language/template.ts";
import { dryRunPrincipal, workflowPrincipal } from "../permissions/principal.ts";
import { isAddress } from "../permissions/reach.ts";
import { type RunContext, shortFailure } from "./context.ts";
import type { RunDeps } from "./deps.ts";
import { isLostReply, retryDelay, triesOf, type UpstreamAnswer, whyNotResent } from "./retry.ts";
import { note, type Scopes } from "./scope.ts";
import type { StepRecord, StoredValue } from "./state.ts";

export const DEFAULT_TIMEOUT_MS = MINUTE;

/** Of one attempt. The module's own log has the rest. */
export const MAX_LOG_LINES = 100;
export const MAX_LOG_CHARACTERS = 64 * KiB;

const ENCODED_GUESS = /%24%7B%7B%20.*?%20%7D%7D/g;

interface RenderedCall {
  readonly tool: string;
  readonly input: JsonObject;
  /** Given for the first attempt alone, since it stays the same. */
  readonly kept?: StoredValue;
}

/** The steps that call a tool. */
export class ToolSteps {
  readonly #context: RunContext;
  readonly #scopes: Scopes;
  readonly #deps: RunDeps;
  /** Those with a call in flight. */
  readonly calling = new Map<string, ToolPermission | undefined>();

  constructor(context: RunContext, scopes: Scopes, deps: RunDeps) {
    this.#context = context;
    this.#scopes = scopes;
    this.#deps = deps;
  }

  async begin(step: ProgramStep, key: string): Promise<void> {
    const { value: call, guesses } = await this.#scopes.evaluate(step.reads, key, (evaluate) =>
      renderCall(step, evaluate),
    );
    const { tool } = call;
    const input = guesses.length === 0 ? call.input : withReadableGuesses(call);
    const kept = await this.#context.keep(input, `the input of step ${key}`);
    const permission = this.#permissionOf(step, tool);
    const unread = this.#whyNotRead(permission);
    if (unread.length === 0 && (guesses.length === 0 || canBeChecked(input, permission)))
      return this.#attempt(step, key, { tool, input, kept }, guesses);
    this.#context.set(key, { status: "simulated", tool, input: kept }, [...unread, ...guesses]);
  }

  async tryAgain(step: ProgramStep, key: string): Promise<void> {
    const { tool = "", input } = this.#context.step(key) as StepRecord;
    return this.#attempt(step, key, { tool, input: (await this.#context.read(input)) as JsonObject });
  }

  /** For a call that was in flight on a host that is gone. */
  recover(step: ProgramStep, key: string): void {
    const { tool } = this.#context.step(key) as StepRecord;
    const detail = `the host stopped while ${tool} was being called, so it may have taken effect; check, then resume the run`;
    this.#failed(step, key, new PcxError("outcome_unknown", detail), new AttemptLog());
  }

  #permissionOf({ id }: ProgramStep, tool: string): ToolPermission | undefined {
    return this.#context.version.asked[id]?.find(
      (each): each is ToolPermission => "tool" in each && each.tool === tool,
    );
  }

  /** An approver often has no tools. That is no fault of the workflow, so its dry run goes on without the read. */
  #whyNotRead(permission: ToolPermission | undefined): StepLogLine[] {
    const { head } = this.#context;
    if (!head.dry || permission?.effect !== Effect.READ) return [];
    const requester = this.#deps.dryRunPrincipalOf(head);
    if (requester.rights.role !== "approver" || requester.mayCall(permission.tool)) return [];
    const why = `this dry run has the rights of ${requester.sender.name}, which lack ${permission.tool}`;
    return [note(`nothing was read, since ${why}; a real run has the workflow's own`, "warn")];
  }

  async #attempt(
    step: ProgramStep,
    key: string,
    { tool, input, kept }: RenderedCall,
    guesses?: readonly StepLogLine[],
  ): Promise<void> {
    const context = this.#context;
    const { head, journal } = context;
    const permission = this.#permissionOf(step, tool);
    const repeatableForMs = permission && (await this.#deps.repeatableForMs(head.workspace, tool, input));
    if (!context.isLive || this.#deps.isDraining()) return;
    const record = context.step(key);
    const why = record && repeatableForMs !== undefined && whyNotResent(record, repeatableForMs, step.retry);
    if (why) {
      const detail = `${tool} lost its reply and may have taken effect, and ${why}; check, then resume the run`;
      return context.fail(key, new PcxError("outcome_unknown", detail));
    }
    const repeatable = Boolean(repeatableForMs);
    context.set(key, { status: "running", tool, repeatable, ...(kept && { input: kept }) }, guesses);
    const { signal } = context;
    const log = new AttemptLog();
    this.calling.set(key, permission);
    try {
      await journal.flush();
      if (signal.aborted) throw signal.reason;
      const output = await this.#send(step, key, { tool, input }, permission, { signal, onLog: log.add });
      const status = head.dry && permission?.effect !== Effect.READ ? "simulated" : "succeeded";
      context.set(key, { status, output: await context.keep(output, `the output of step ${key}`) }, log.lines);
    } catch (error) {
      this.#failed(step, key, signal.aborted ? signal.reason : error, log);
    } finally {
      this.calling.delete(key);
    }
  }

  #send(
    step: ProgramStep,
    key: string,
    { tool, input }: RenderedCall,
    permission: ToolPermission | undefined,
    hooks: { signal: AbortSignal; onLog: AttemptLog["add"] },
  ): Promise<Json> {
    const { head } = this.#context;
    const { id: run, workspace, workflow, caller, dry, nesting } = head;
    const call = { workflow, tool, input, permission, revocation: () => this.#deps.whyRevoked(head, permission) };
    const principal = dry ? dryRunPrincipal(call, this.#deps.dryRunPrincipalOf(head)) : workflowPrincipal(call);
    const deadline = Date.now() + (step.timeoutMs ?? DEFAULT_TIMEOUT_MS);
    const chain = {
      requestId: run,
      trace: head.trace,
      workspace,
      caller,
      run,
      step: key,
      nesting: nesting + 1,
      dry,
      deadline,
      depth: 0,
      ...hooks,
    };
    const id = `${run}/${key}/${this.#context.step(key)?.attempts.length}`;
    return this.#deps.call(chain, { id, principal, tool, input, idempotencyKey: `${run}/${key}` });
  }

  #failed(step: ProgramStep, key: string, cause: unknown, { lines: log, answer }: AttemptLog): void {
    const context = this.#context;
    const record = context.step(key) as StepRecord;
    const { repeatable = false } = record;
    const { code, detail, approval } = failureOf(cause);
    if (code === "approval_required" && approval && (repeatable || cause instanceof UndeliveredError)) {
      const waiting = `it waits for a person, who can say \`pcx approve ${approval}\``;
      // It looks at once, since the answer may have come before this is recorded.
      context.set(key, { status: "waiting", wakeAt: Date.now(), error: { code, detail: waiting, approval } }, [
        note(waiting),
      ]);
      return;
    }
    const mayHaveActed = code === "timeout" && !repeatable;
    const told = mayHaveActed ? `${detail}; it may still have taken effect` : detail;
    const error = cause instanceof UndeliveredError ? cause : new PcxError(code, told, { approval });
    const tries = triesOf(record);
    const followsLostReply = tries.some((each) => isLostReply(each.error?.code));
    const number = tries.length;
    const delayMs = context.head.dry
      ? undefined
      : retryDelay({ error, number, repeatable, followsLostReply, answer }, step.retry);
    // What the host refuses never reaches a module, which would have logged it.
    const lines = error instanceof UndeliveredError ? [...log, note(shortFailure(error).detail, "warn")] : log;
    if (delayMs === undefined) context.fail(key, error, {}, lines);
    else context.set(key, { status: "waiting", wakeAt: Date.now() + delayMs, error: shortFailure(error) }, lines);
  }
}

function renderCall(step: ProgramStep, evaluate: Evaluate): RenderedCall {
  const tool = shortName(textOf(render(step.subject, evaluate))).slice(0, 200);
  const input = renderMap(step.with, (name, template) =>
    (isAddress(tool, name) ? renderAddress : render)(template, evaluate),
  );
  return { tool, input };
}

/** Undoes the encoding of each expression that stands as written in a path or URL. */
function withReadableGuesses({ tool, input }: RenderedCall): JsonObject {
  const readable = (name: string, value: Json): Json =>
    typeof value === "string" && isAddress(tool, name)
      ? value.replace(ENCODED_GUESS, (guess) => percentDecode(guess))
      : value;
  return Object.fromEntries(Object.entries(input).map(([name, value]) => [name, readable(name, value)]));
}

/** Whether a dry run only simulates the call, and knows what it acts on. */
function canBeChecked(input: JsonObject, permission: ToolPermission | undefined): boolean {
  if (!permission || permission.effect === Effect.READ) return false;
  return Object.keys(permission.reach).every((name) => !textOf(input[name] ?? "").includes("${{"));
}

class AttemptLog {
  readonly lines: StepLogLine[] = [];
  /** To the call's last request, if an upstream answered that. */
  answer: UpstreamAnswer | undefined;
  #characters = 0;

  readonly add = (line: LogLine & { readonly module: string }): void => {
    // A module in a gateway logs each request with its verdict, and as a warning if no upstream answered.
    const { verdict, status, retryAfter = "" } = line.fields ?? {};
    const isAnswer = line.level === "info" && typeof status === "number";
    if (verdict) this.answer = isAnswer ? { status, retryAfter: textOf(retryAfter) } : undefined;
    this.#characters += stringifyJson(line).length;
    if (this.lines.length < MAX_LOG_LINES && this.#characters <= MAX_LOG_CHARACTERS)
      this.lines.push({ at: new Date().toISOString(), ...line });
  };
}
