import { failureOf, PcxError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { type LogLine, UndeliveredError } from "../../../proto/module/call.ts";
import { Effect, shortName } from "../../../proto/module/declaration.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import { KiB, parseDuration } from "../../../proto/units.ts";
import type { StepLogLine } from "../../../proto/workflow/api.ts";
import type { ToolPermission } from "../../../proto/workflow/documents.ts";
import type { ProgramStep } from "../language/program.ts";
import { type Evaluate, render, renderAddress, renderMap, textOf } from "../language/template.ts";
import { HTTP_TOOL } from "../permissions/coverage.ts";
import { dryParty, workflowParty } from "../permissions/principal.ts";
import { isAddress } from "../permissions/reach.ts";
import type { World } from "./deps.ts";
import { type Drive, shortFailure } from "./drive.ts";
import { retryDelay } from "./retry.ts";
import { note, type Scopes } from "./scope.ts";
import type { Kept, StepRecord } from "./state.ts";

/** Of one attempt. The module's own log has the rest. */
const MAX_LOG_LINES = 100;
const MAX_LOG_CHARACTERS = 64 * KiB;

interface Call {
  readonly tool: string;
  readonly input: JsonObject;
  /** Given for the first attempt alone, since it stays the same. */
  readonly kept?: Kept;
}

/** The steps that call a tool. */
export class ToolSteps {
  readonly #drive: Drive;
  readonly #scopes: Scopes;
  readonly #world: World;
  /** Those with a call in flight. */
  readonly calling = new Map<string, ToolPermission | undefined>();

  constructor(drive: Drive, scopes: Scopes, world: World) {
    this.#drive = drive;
    this.#scopes = scopes;
    this.#world = world;
  }

  async begin(step: ProgramStep, key: string): Promise<void> {
    const { value: call, guesses } = await this.#scopes.evaluate(step.reads, key, (evaluate) =>
      renderCall(step, evaluate),
    );
    const kept = await this.#drive.keep(call.input, `the input of step ${key}`);
    if (guesses.length === 0) return this.#attempt(step, key, { ...call, kept });
    this.#drive.set(key, { status: "simulated", tool: call.tool, input: kept }, guesses);
  }

  async tryAgain(step: ProgramStep, key: string): Promise<void> {
    const { tool = "", input } = this.#drive.step(key) as StepRecord;
    return this.#attempt(step, key, { tool, input: (await this.#drive.read(input)) as JsonObject });
  }

  /** For a call that was in flight on a host that is gone. */
  recover(step: ProgramStep, key: string): void {
    const { tool } = this.#drive.step(key) as StepRecord;
    const detail = `the host stopped while ${tool} was being called, so it may have taken effect; check, then resume the run`;
    this.#failed(step, key, new PcxError("outcome_unknown", detail), [], false);
  }

  async #attempt(step: ProgramStep, key: string, { tool, input, kept }: Call): Promise<void> {
    const drive = this.#drive;
    const { head, version, journal } = drive;
    const permission = version.asked[step.id]?.find(
      (each): each is ToolPermission => "tool" in each && each.tool === tool,
    );
    const repeatable = permission !== undefined && (await this.#world.isRepeatable(head.workspace, tool));
    if (!drive.isLive || this.#world.isDraining()) return;
    drive.set(key, { status: "running", tool, repeatable, ...(kept && { input: kept }) });
    const { signal } = drive;
    const log = new AttemptLog();
    this.calling.set(key, permission);
    try {
      await journal.flush();
      if (signal.aborted) throw signal.reason;
      const output = await this.#send(step, key, { tool, input }, permission, { signal, onLog: log.add });
      const status = head.dry && permission?.effect !== Effect.READ ? "simulated" : "succeeded";
      drive.set(key, { status, output: await drive.keep(output, `the output of step ${key}`) }, log.lines);
    } catch (error) {
      const method = textOf(input.method ?? "").toUpperCase() || "GET";
      const onlyFetches = tool === HTTP_TOOL && (method === "GET" || method === "HEAD");
      this.#failed(step, key, signal.aborted ? signal.reason : error, log.lines, onlyFetches);
    } finally {
      this.calling.delete(key);
    }
  }

  #send(
    step: ProgramStep,
    key: string,
    { tool, input }: Call,
    permission: ToolPermission | undefined,
    hooks: { signal: AbortSignal; onLog: AttemptLog["add"] },
  ): Promise<Json> {
    const { head } = this.#drive;
    const { id: run, workspace, workflow, caller, dry, nesting } = head;
    const call = { workflow, tool, input, permission, bar: () => this.#world.barTo(head, permission) };
    const party = dry ? dryParty(call, this.#world.askerOf(head)) : workflowParty(call);
    const deadline = Date.now() + (parseDuration(step.spec.timeout ?? "60s") as number);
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
    const id = `${run}/${key}/${this.#drive.step(key)?.attempts.length}`;
    return this.#world.call(chain, { id, party, tool, input, idempotencyKey: `${run}/${key}` });
  }

  #failed(step: ProgramStep, key: string, cause: unknown, log: readonly StepLogLine[], onlyFetches: boolean): void {
    const drive = this.#drive;
    const { attempts, earlierAttempts, repeatable = false } = drive.step(key) as StepRecord;
    const { code, detail } = failureOf(cause);
    const mayHaveActed = code === "timeout" && !repeatable && !onlyFetches;
    const told = mayHaveActed ? `${detail}; it may still have taken effect` : detail;
    const error = cause instanceof UndeliveredError ? cause : new PcxError(code, told);
    const status = log.findLast(({ module }) => module === "http")?.fields?.status as number | undefined;
    const number = attempts.length - earlierAttempts;
    const delayMs = drive.head.dry
      ? undefined
      : retryDelay({ error, number, repeatable, onlyFetches, status }, step.spec.retry);
    // What the host refuses never reaches a module, which would have logged it.
    const lines = error instanceof UndeliveredError ? [...log, note(shortFailure(error).detail, "warn")] : log;
    if (delayMs === undefined) drive.fail(key, error, {}, lines);
    else drive.set(key, { status: "waiting", wakeAt: Date.now() + delayMs, error: shortFailure(error) }, lines);
  }
}

function renderCall(step: ProgramStep, evaluate: Evaluate): Call {
  const tool = shortName(textOf(render(step.subject, evaluate))).slice(0, 200);
  const input = renderMap(step.with, (name, template) =>
    (isAddress(tool, name) ? renderAddress : render)(template, evaluate),
  );
  return { tool, input };
}

class AttemptLog {
  readonly lines: StepLogLine[] = [];
  #characters = 0;

  readonly add = (line: LogLine & { readonly module: string }): void => {
    this.#characters += stringifyJson(line).length;
    if (this.lines.length < MAX_LOG_LINES && this.#characters <= MAX_LOG_CHARACTERS)
      this.lines.push({ at: new Date().toISOString(), ...line });
  };
}
