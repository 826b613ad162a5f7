import type { Question } from "../../confirm/question.ts";
import type { Stop } from "../../mesh/mesh.ts";
import { logFailures, repeatEvery } from "../../mesh/pacing.ts";
import { hashOf } from "../../mesh/rules.ts";
import { lazy } from "../../platform/descriptors.ts";
import { toAbortSignal } from "../../platform/signal.ts";
import { type Manifest, workspacesOf } from "../../proto/config/manifest.ts";
import { approvalRequested, type BuiltInEvent, isEventName } from "../../proto/events.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { shortName } from "../../proto/module/declaration.ts";
import { SECOND } from "../../proto/units.ts";
import type { Trigger } from "../../proto/workflow/format.ts";
import type { WorkflowPort } from "../../proto/workflow/port.ts";
import type { Approvals } from "../core/approvals/approvals.ts";
import { AdmissionQueue } from "../core/calls/admission-queue.ts";
import type { ModuleEvent } from "../core/calls/calls.ts";
import { keepBlob } from "../core/catalog/stored-blobs.ts";
import type { Transaction } from "../core/store/transaction.ts";
import type { Engine, EngineDeps } from "./engine.ts";
import { HOLD_PREFIX, Holds } from "./restore/holds.ts";
import { findQuestion, pendingQuestions, QUESTION_PREFIX } from "./runs/questions.ts";
import { isTransient } from "./runs/timing.ts";
import { triggersOf } from "./triggers/built-in.ts";
import { verify, type WebhookRequest } from "./triggers/webhook.ts";
import type { WebhookReply } from "./triggers/webhook-schemes.ts";
import { APPROVAL_KIND, applyWorkflows, onVerdict } from "./versions/versions.ts";
import { describeWaiting, WaitingWorkflows } from "./versions/waiting.ts";

export const MAX_STARTING = 64;
export const MAX_WAITING = 2000;
export const MAX_WAIT_MS = 5 * SECOND;
export const IN_ORDER_FOR_MS = 250;
const LOOK_FOR_HOLDS_MS = 30 * SECOND;

interface PreparedWorkflows {
  /** Their part of the commit that applies the manifest. */
  edit(transaction: Transaction): void;
  /** A line for each that waits for a remote MCP server. */
  readonly waits: readonly string[];
}

/** A host's workflows. A host that has none never loads the engine. */
export class Workflows {
  readonly starts = createStartQueue();
  readonly #deps: EngineDeps;
  readonly #holds: Holds;
  readonly #waiting: WaitingWorkflows;
  readonly #stops: Stop[];
  #warningsOfHolds: readonly string[] = [];
  readonly #load = lazy(async (): Promise<Engine> => new (await import("./engine.ts")).Engine(this.#deps));
  #opened: Promise<Engine> | undefined;
  #closed: Promise<void> | undefined;

  constructor(deps: EngineDeps, approvals: Approvals) {
    const { state } = deps.mesh;
    this.#deps = deps;
    approvals.addKind(APPROVAL_KIND, onVerdict);
    approvals.addQuestions({
      prefix: QUESTION_PREFIX,
      pending: (workspace, page) => pendingQuestions(state, workspace, page),
      find: (workspace, id) => findQuestion(state, workspace, id),
      answer: async (...answer) => (await this.engine()).answer(...answer),
    });
    this.#holds = new Holds(state);
    approvals.addQuestions({
      prefix: HOLD_PREFIX,
      pending: (workspace, page) => this.#holds.page(workspace, page),
      find: (workspace, id) => this.#holds.find(workspace, id),
      answer: async (...answer) => {
        await (await this.engine()).answerHold(...answer);
        await this.#warnOfHolds();
      },
    });
    this.#waiting = new WaitingWorkflows(deps.store, async () => (await this.#load()).library);
    this.#stops = [deps.modules.calls.events.add((event) => event.waitFor(this.#hear(event)))];
  }

  /** For `pcx status`: a schedule that is held, or a workflow that waits, would otherwise be missed in silence. */
  get warnings(): string[] {
    return [...this.#warningsOfHolds, ...this.#waiting.warnings];
  }

  /** Call once tools can be called. */
  start(): void {
    const { store, log } = this.#deps;
    const looking = logFailures(log, {
      failing: "cannot look for held runs",
      recovered: "can look for held runs again",
    });
    const openIfNeeded = (): void => {
      if (this.#opened) return;
      // A workflow that was removed may still have runs.
      if (store.documents.list("workflow").length + store.documents.list("approval-subject").length === 0) return;
      this.#warnOfHolds().catch(looking.failed);
      this.engine().catch((error: unknown) => log.error({ err: error }, "workflows cannot run on this host"));
    };
    const look = async (): Promise<void> => this.#opened && this.#warnOfHolds();
    const adding = logFailures(log, {
      failing: "cannot add the file's waiting workflows",
      recovered: "can add the file's waiting workflows again",
    });
    this.#stops.push(
      store.replica.onChange(openIfNeeded),
      repeatEvery(look, LOOK_FOR_HOLDS_MS, looking),
      repeatEvery(() => this.#waiting.addIfDue(), SECOND, adding),
    );
    openIfNeeded();
  }

  async engine(): Promise<Engine> {
    if (this.#closed && !this.#opened) throw new PcxError("unavailable", "this host is stopping; try another");
    this.#opened ??= this.#load().then((engine) => engine.open().then(() => engine));
    return this.#opened.catch((error: unknown) => {
      this.#opened = undefined;
      throw error;
    });
  }

  /** Tells the run whose step waits for this question. If that fails, the run finds the answer by itself, later. */
  wake({ id: approval, run }: Question): void {
    if (run === undefined) return;
    this.engine()
      .then((engine) => engine.send({ do: "wake", run, approval }))
      .catch((error: unknown) =>
        this.#deps.log.warn({ run, approval }, `a run was not told of its answer: ${messageOf(error)}`),
      );
  }

  /** Checks a manifest's workflows. */
  async prepare(manifest: Manifest, author: string, dry = false): Promise<PreparedWorkflows> {
    if (workspacesOf(manifest).every(([, { workflows = [] }]) => workflows.length === 0))
      return { edit: (transaction) => applyWorkflows(transaction, [], [], author), waits: [] };
    const { library } = await this.#load();
    const { candidates, unlisted } = await library.compileManifest(manifest);
    for (const candidate of dry ? [] : candidates) await library.store(candidate);
    for (const { source } of dry ? [] : unlisted) await keepBlob(this.#deps.mesh, source);
    const waiting = unlisted.map(({ workspace, name, source }) => ({
      workspace,
      name,
      blob: hashOf(source),
      addedBy: author,
    }));
    return {
      edit: (transaction) => applyWorkflows(transaction, candidates, waiting, author),
      waits: unlisted.map((each) => describeWaiting(each, each.error)),
    };
  }

  /** Resolves with what a webhook's sender is told, once any run that it started is stored. */
  async receive(delivery: WebhookRequest): Promise<WebhookReply> {
    const { event, reply } = verify(this.#deps.store, delivery);
    const engine = await this.engine();
    // Also if its sender has left: the event has happened, and a second delivery starts nothing more.
    const [run = null] = event ? await this.starts.run(() => engine.fire(event)) : [];
    return reply ?? { status: 202, body: { run } };
  }

  /** Starts the workflows that hear a built-in event. It fails only if trying again may help. */
  async hearBuiltIn(event: BuiltInEvent): Promise<void> {
    const { store, mesh, log } = this.#deps;
    const transient: unknown[] = [];
    for (const trigger of await triggersOf(event, store.documents, mesh.state)) {
      await (await this.engine()).fire(trigger).catch((error: unknown) => {
        const about = { workspace: trigger.workspace, name: trigger.name, event: event.name };
        // A workflow that cannot start yet must not keep the event from the others.
        if (isTransient(error)) transient.push(error);
        else log.warn(about, `an event did not start its workflow: ${messageOf(error)}`);
      });
    }
    if (transient.length > 0) throw transient[0];
  }

  /** For the workflow module, each of whose calls has the rights of its sender. */
  readonly port = async (call: { readonly id: string }): Promise<WorkflowPort> => {
    const { chain, actor } = this.#deps.modules.calls.openInHost(call.id);
    const { definitions, runs } = await this.engine();
    return {
      check: (source) => definitions.check(actor, source),
      add: (source) => definitions.add(actor, source),
      list: () => definitions.list(actor),
      get: (name, version) => definitions.get(actor, name, version),
      remove: (name) => definitions.remove(actor, name),
      setPaused: (name, paused) => definitions.setPaused(actor, name, paused),
      start: (name, run) => this.starts.run(() => runs.start(actor, name, run), chain.signal),
      listRuns: (query) => runs.list(actor, query),
      getRun: (id, query) => runs.get(actor, id, query, toAbortSignal(chain.signal)),
      cancel: (id) => runs.cancel(actor, id),
      signal: (id, signal) => runs.signal(actor, id, signal),
      resume: (id, resumption) => runs.resume(actor, id, resumption),
    };
  };

  /** Lets calls in flight finish for up to this long, and hands the runs over. */
  close(drainMs: number): Promise<void> {
    this.#closed ??= (async () => {
      await (await this.#opened?.catch(() => undefined))?.close(drainMs);
      for (const stop of this.#stops) stop();
    })();
    return this.#closed;
  }

  async #warnOfHolds(): Promise<void> {
    const pending = await this.#holds.pending();
    this.#warningsOfHolds = [...new Set(pending.map(({ workspace }) => workspace))].map(
      (workspace) =>
        `restored runs or schedules in workspace ${workspace} wait for a person; \`pcx approvals\` lists them`,
    );
    // A restore writes to the store with no host at hand, so its questions are published from here.
    for (const hold of pending) await this.#deps.events.publish(approvalRequested(hold));
  }

  /** A workflow that fails to start is logged, and does not fail the module that published the event. */
  async #hear({ workspace, name: event, payload, nesting, trace }: ModuleEvent): Promise<void> {
    // A module called `run` or `approval` must not be able to speak as pcx.
    if (isEventName(event)) return;
    const { store, log } = this.#deps;
    const matches = (trigger: Trigger): boolean => shortName(trigger.event ?? "") === event;
    const listeners = store.documents.list("workflow", workspace).filter(({ active }) => active?.on?.some(matches));
    const starting = listeners.map(async ({ name }) => {
      try {
        await (await this.engine()).fire({
          workspace,
          name,
          matches,
          nesting,
          trace,
          facts: { kind: "event", event, payload },
        });
      } catch (error) {
        log.warn({ workspace, name, event }, `an event did not start its workflow: ${messageOf(error)}`);
      }
    });
    await Promise.all(starting);
  }
}

/** For starts that a client waits on. Schedules, events and other runs cannot try again, so they skip this queue. */
export function createStartQueue(): AdmissionQueue {
  return new AdmissionQueue({
    capacity: MAX_STARTING,
    maxWaiting: MAX_WAITING,
    maxWaitMs: MAX_WAIT_MS,
    inOrderForMs: IN_ORDER_FOR_MS,
    refusal:
      "runs are asked for faster than this host can start them, and this one did not start; try again, or add hosts",
  });
}
