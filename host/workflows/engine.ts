import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import type { Directory } from "../../access/directory.ts";
import type { QuestionStore } from "../../confirm/question-store.ts";
import type { EventQueue } from "../../mesh/events.ts";
import type { Mesh, Stop } from "../../mesh/mesh.ts";
import { logFailures } from "../../mesh/pacing.ts";
import type { Approval } from "../../proto/api/approvals.ts";
import { approvalRequested, type BuiltInEvent } from "../../proto/events.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { Effect } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { HOUR, MINUTE, SECOND } from "../../proto/units.ts";
import type { Status } from "../../proto/workflow/api.ts";
import type { Permission } from "../../proto/workflow/documents.ts";
import type { Verdict } from "../core/approvals/requests.ts";
import { approvalInForce, approvalStateOf } from "../core/approvals/requests.ts";
import type { Actor, Principal } from "../core/auth/principal.ts";
import type { CallChain, ChainedCall } from "../core/calls/chain.ts";
import type { Modules } from "../core/modules.ts";
import type { Store } from "../core/store/store.ts";
import { WorkflowDefinitions } from "./definitions.ts";
import { textOf } from "./language/template.ts";
import { askOf, beyond, HTTP_TOOL } from "./permissions/coverage.ts";
import { valuesOf } from "./permissions/reach.ts";
import { Holds } from "./restore/holds.ts";
import { RunService } from "./run-service.ts";
import type { RunCommand } from "./runs/commands.ts";
import type { RunDeps } from "./runs/deps.ts";
import { History } from "./runs/history.ts";
import type { Journal } from "./runs/journal.ts";
import { postQuestion } from "./runs/questions.ts";
import { requestRepeatableForMs } from "./runs/retry.ts";
import { Scheduler } from "./runs/scheduler.ts";
import { Starter } from "./runs/starter.ts";
import type { RunHead } from "./runs/state.ts";
import { retryTransient } from "./runs/timing.ts";
import { sweepVersions } from "./stored-versions.ts";
import { CronTriggers } from "./triggers/cron.ts";
import { fire, type TriggerEvent } from "./triggers/fire.ts";
import { Library, type LoadedWorkflow } from "./versions/library.ts";
import { requestReapprovals } from "./versions/reapproval.ts";
import { permissionsOf, subjectOf } from "./versions/versions.ts";

/** Longer than another host takes to take over a shard. */
const SEND_TIMEOUT_MS = 20 * SECOND;
const MAX_DRY_RUNS = 10_000;

export interface EngineDeps {
  /** This host's. */
  readonly name: string;
  readonly mesh: Mesh;
  readonly store: Store;
  readonly events: EventQueue;
  readonly modules: Modules;
  readonly directory: Directory;
  readonly log: Logger;
  retentionMs(): number;
  countEnded(status: Status): void;
}

/** Runs workflows: it joins their versions, triggers and runs to the rest of the host. */
export class Engine implements RunDeps {
  readonly library: Library;
  readonly history: History;
  readonly starter: Starter;
  readonly definitions: WorkflowDefinitions;
  readonly runs: RunService;
  /** Who started each dry run, by its id. Rights are not stored, so a dry run does not outlive its host. */
  readonly dryRunActors = new LRUCache<string, Actor>({ max: MAX_DRY_RUNS });
  readonly #deps: EngineDeps;
  readonly #scheduler: Scheduler;
  readonly #cron: CronTriggers;
  #stopFollowing: Stop | undefined;
  #sweptAt = 0;
  #draining = false;

  constructor(deps: EngineDeps) {
    const { name, mesh, store, modules, log } = deps;
    this.#deps = deps;
    this.library = new Library(mesh, store.documents, modules.catalog);
    this.history = new History(mesh.state);
    this.#scheduler = new Scheduler(mesh, name, this, log);
    this.starter = new Starter(store, mesh.state, this.library, this.#scheduler.shards, (command) =>
      this.send(command),
    );
    this.definitions = new WorkflowDefinitions(store, this.library);
    this.runs = new RunService(this, store.documents, mesh.state);
    this.#cron = new CronTriggers({ mesh, store, log, starter: this.starter, library: this.library });
  }

  /** From now on it drives runs, those of lost hosts too. */
  async open(): Promise<void> {
    const { store, log } = this.#deps;
    await this.#scheduler.shards.open();
    const eachSecond = (what: string, work: () => Promise<void>): void => {
      const failures = logFailures(log, { failing: `cannot ${what}`, recovered: `can ${what} again` });
      const round = async (): Promise<void> => {
        if (this.#draining) return;
        await work().then(failures.succeeded, (error) => this.#draining || failures.failed(error));
        setTimeout(round, SECOND).unref();
      };
      void round();
    };
    eachSecond("look for the runs of lost hosts", () => this.#scheduler.shards.review());
    eachSecond("remove old runs and versions", () => this.#sweepIfDue());
    this.#cron.refresh();
    this.#stopFollowing = store.replica.onChange((keys) => this.#follow(keys));
  }

  async close(drainMs: number): Promise<void> {
    this.#draining = true;
    this.#cron.close();
    await this.#scheduler.close(drainMs);
    this.#stopFollowing?.();
  }

  /** Resolves with the ids of the runs that it started. */
  async fire(event: TriggerEvent): Promise<string[]> {
    return (await fire(this, event)).map(({ id }) => id);
  }

  answer(question: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    return this.send({ do: "answer", ...(question.detail as { run: string; step: string }), status, verdict });
  }

  async answerHold(hold: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    await new Holds(this.#deps.mesh.state).answer(hold, status, verdict, (command) => this.send(command));
    this.#cron.restart({ workspace: hold.workspace, name: hold.subject });
  }

  load(head: RunHead): Promise<LoadedWorkflow> {
    return this.starter.versionOf(head);
  }

  call(chain: CallChain, call: ChainedCall): Promise<JsonObject> {
    return this.#deps.modules.calls.call(chain, call);
  }

  async repeatableForMs(workspace: string, tool: string, input: JsonObject): Promise<number | undefined> {
    const ofRequest = (method: string, connection: string): number =>
      requestRepeatableForMs(method, this.#deps.store.documents.get("connection", workspace, connection));
    if (tool === HTTP_TOOL)
      return ofRequest(valuesOf(tool, "method", input.method)[0] ?? "GET", textOf(input.connection ?? ""));
    const { catalog } = this.#deps.modules;
    const [module = ""] = tool.split(".");
    const entry = catalog.find(workspace, module);
    // If the module cannot be asked, the call will say why.
    const described = entry?.enabled ? await catalog.describe(entry).catch(() => undefined) : undefined;
    const declared = described?.declaration.tools.find(({ name }) => `${module}.${name}` === tool);
    if (!declared) return undefined;
    const [method] = declared.operation?.split(" ") ?? [];
    if (method && entry && "connection" in entry.spec.source) return ofRequest(method, entry.spec.source.connection);
    return declared.effect === Effect.READ || declared.idempotent ? Infinity : 0;
  }

  whyRevoked(head: RunHead, permission: Permission | undefined): PcxError | undefined {
    const { store, directory } = this.#deps;
    if (head.dry) {
      const tokenId = this.dryRunActors.get(head.id)?.tokenId;
      const isRevoked = tokenId !== undefined && directory.recheck(tokenId)?.disabled !== false;
      return isRevoked
        ? new PcxError("denied", "denied: the token that asked for this dry run was revoked or disabled")
        : undefined;
    }
    const subject = subjectOf({ workspace: head.workspace, name: head.workflow });
    if (approvalStateOf(store.documents, subject).withdrawals <= head.withdrawals) return undefined;
    if (permission && beyond(permissionsOf(approvalInForce(store.documents, subject)), [permission]).length === 0)
      return undefined;
    return new PcxError(
      "denied",
      `denied: the approval of workflow ${head.workflow} was withdrawn; once it is approved again, resume the run`,
    );
  }

  dryRunPrincipalOf({ id }: RunHead): Principal {
    const requester = this.dryRunActors.get(id);
    if (!requester) throw new PcxError("unavailable", "the host that began this dry run is gone; start it again");
    return requester.principal;
  }

  async prepareChild(
    parent: RunHead,
    workflow: string,
    asked: readonly Permission[],
  ): Promise<{ head: RunHead; version: LoadedWorkflow }> {
    const refuse = (why: string): PcxError => new PcxError("denied", `denied: ${why}`);
    const permission = asked.find((each) => "workflow" in each && each.workflow === workflow);
    if (!permission)
      throw refuse(
        `this step of workflow ${parent.workflow} may not run ${workflow.slice(0, 100)}; list it under within`,
      );
    const revocation = this.whyRevoked(parent, permission);
    if (revocation) throw revocation;
    const head = await this.starter.headFor({
      ...parent,
      name: workflow,
      startedBy: parent.id,
      nesting: parent.nesting + 1,
    });
    const version = await this.library.load(head.version);
    const requester = this.dryRunActors.get(parent.id);
    if (requester) this.dryRunActors.set(head.id, requester);
    const [more] = parent.dry
      ? []
      : beyond(
          asked,
          version.permissions.filter((each) => !("event" in each)),
        );
    if (more)
      throw refuse(
        `${workflow} now asks for more (${askOf(more).text}) than ${parent.workflow} was approved for; add ${parent.workflow} again`,
      );
    return { head, version };
  }

  mayBegin({ workspace, workflow }: Pick<RunHead, "workspace" | "workflow">, begun: number): boolean {
    const { documents } = this.#deps.store;
    const cap = documents.get("workflow", workspace, workflow)?.active?.concurrency ?? Infinity;
    return begun < cap && !documents.get("paused-workflow", workspace, workflow);
  }

  send(command: RunCommand): Promise<void> {
    const deadline = Date.now() + SEND_TIMEOUT_MS;
    return retryTransient(
      () => this.#scheduler.route(command),
      (error) => Date.now() < deadline && !this.#draining && !hasCode(error, "overloaded"),
    );
  }

  get heldRequests(): QuestionStore {
    return this.#deps.modules.confirmer.questions;
  }

  async post(question: Approval): Promise<void> {
    await postQuestion(this.#deps.mesh.state, question);
    if (question.status === "pending")
      await this.publish(approvalRequested(question, (question.detail as { run: string }).run));
  }

  publish(event: BuiltInEvent): Promise<void> {
    return this.#deps.events.publish(event);
  }

  countEnded(status: Status): void {
    this.#deps.countEnded(status);
  }

  summarize(journal: Journal): Promise<void> {
    return this.history.save(journal);
  }

  isDraining(): boolean {
    return this.#draining;
  }

  retentionMs(): number {
    return this.#deps.retentionMs();
  }

  #follow(keys: readonly string[]): void {
    const { store, log } = this.#deps;
    this.#scheduler.reconsider();
    // A host that is stopping still ends calls whose approval is withdrawn, but starts nothing new.
    if (this.#draining) return;
    if (keys.some((key) => key.startsWith("workflow/"))) this.#cron.refresh();
    const changed = keys.filter((key) => key.startsWith("custom-module/")).map((key) => key.split("/")[1] as string);
    for (const workspace of new Set(changed)) void requestReapprovals(store, this.library, log, workspace);
  }

  async #sweepIfDue(): Promise<void> {
    const retentionMs = this.retentionMs();
    if (Date.now() - this.#sweptAt < Math.min(retentionMs, HOUR)) return;
    // The margin keeps a run that is being resumed at its last moment from being removed.
    await this.history.removeEnded(Date.now() - retentionMs - Math.min(retentionMs, MINUTE), () => !this.#draining);
    await sweepVersions(this.#deps.mesh, this.#deps.store);
    this.#sweptAt = Date.now();
  }
}
