import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import type { Directory } from "../../access/directory.ts";
import type { Mesh, Stop } from "../../mesh/mesh.ts";
import { logFailures } from "../../mesh/pacing.ts";
import type { Approval } from "../../proto/api/approvals.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { Effect } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { HOUR, MINUTE, SECOND } from "../../proto/units.ts";
import type { Permission } from "../../proto/workflow/documents.ts";
import type { Verdict } from "../core/approvals/requests.ts";
import { approvalInForce, standingOf } from "../core/approvals/requests.ts";
import type { Actor, Party } from "../core/auth/principal.ts";
import type { Chain, Hop } from "../core/calls/chain.ts";
import type { Modules } from "../core/modules.ts";
import type { Store } from "../core/store/store.ts";
import { Definitions } from "./definitions.ts";
import { askOf, beyond } from "./permissions/coverage.ts";
import { Holds } from "./restore/holds.ts";
import { RunDesk } from "./run-service.ts";
import type { Command } from "./runs/commands.ts";
import type { World } from "./runs/deps.ts";
import { History } from "./runs/history.ts";
import type { Journal } from "./runs/journal.ts";
import { postQuestion } from "./runs/questions.ts";
import { Holder } from "./runs/scheduler.ts";
import { Starter } from "./runs/starter.ts";
import type { RunHead } from "./runs/state.ts";
import { persist } from "./runs/timing.ts";
import { sweepVersions } from "./stored-versions.ts";
import { Timetable } from "./triggers/cron.ts";
import { fire, type Occasion } from "./triggers/fire.ts";
import { Library, type Loaded } from "./versions/library.ts";
import { askAgain } from "./versions/reapproval.ts";
import { permissionsOf, subjectOf } from "./versions/versions.ts";

/** Longer than a take-over takes. */
const SEND_PATIENCE_MS = 20 * SECOND;
const MAX_DRY_RUNS = 10_000;

export interface EngineParts {
  /** This host's. */
  readonly name: string;
  readonly mesh: Mesh;
  readonly store: Store;
  readonly modules: Modules;
  readonly directory: Directory;
  readonly log: Logger;
  retentionMs(): number;
}

/** Runs workflows: it joins their versions, triggers and runs to the rest of the host. */
export class Engine implements World {
  readonly library: Library;
  readonly history: History;
  readonly starter: Starter;
  readonly definitions: Definitions;
  readonly runs: RunDesk;
  /** By dry run. Rights are not stored, so a dry run does not outlive its host. */
  readonly askers = new LRUCache<string, Actor>({ max: MAX_DRY_RUNS });
  readonly #parts: EngineParts;
  readonly #holder: Holder;
  readonly #timetable: Timetable;
  #stopFollowing: Stop | undefined;
  #sweptAt = 0;
  #draining = false;

  constructor(parts: EngineParts) {
    const { name, mesh, store, modules, log } = parts;
    this.#parts = parts;
    this.library = new Library(mesh, store.documents, modules.catalog);
    this.history = new History(mesh.state);
    this.#holder = new Holder(mesh, name, this, log);
    this.starter = new Starter(store, mesh.state, this.library, this.#holder.lanes, (command) => this.send(command));
    this.definitions = new Definitions(store, this.library);
    this.runs = new RunDesk(this, store.documents, mesh.state);
    this.#timetable = new Timetable({ mesh, store, log, starter: this.starter, library: this.library });
  }

  /** From now on it drives runs, those of lost hosts too. */
  async open(): Promise<void> {
    const { store, log } = this.#parts;
    await this.#holder.lanes.open();
    const eachSecond = (what: string, work: () => Promise<void>): void => {
      const failures = logFailures(log, { failing: `cannot ${what}`, recovered: `can ${what} again` });
      const round = async (): Promise<void> => {
        if (this.#draining) return;
        await work().then(failures.succeeded, (error) => this.#draining || failures.failed(error));
        setTimeout(round, SECOND).unref();
      };
      void round();
    };
    eachSecond("look for the runs of lost hosts", () => this.#holder.lanes.review());
    eachSecond("remove old runs and versions", () => this.#sweepIfDue());
    this.#timetable.refresh();
    this.#stopFollowing = store.replica.onChange((keys) => this.#follow(keys));
  }

  async close(drainMs: number): Promise<void> {
    this.#draining = true;
    this.#timetable.close();
    await this.#holder.close(drainMs);
    this.#stopFollowing?.();
  }

  /** Resolves with the ids of the runs that it started. */
  async fire(occasion: Occasion): Promise<string[]> {
    return (await fire(this, occasion)).map(({ id }) => id);
  }

  answer(question: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    return this.send({ do: "answer", ...(question.detail as { run: string; step: string }), status, verdict });
  }

  async answerHold(hold: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void> {
    await new Holds(this.#parts.mesh.state).answer(hold, status, verdict, (command) => this.send(command));
    this.#timetable.restart({ workspace: hold.workspace, name: hold.subject });
  }

  load(head: RunHead): Promise<Loaded> {
    return this.starter.versionOf(head);
  }

  call(chain: Chain, hop: Hop): Promise<JsonObject> {
    return this.#parts.modules.calls.call(chain, hop);
  }

  async isRepeatable(workspace: string, tool: string): Promise<boolean> {
    const { catalog } = this.#parts.modules;
    const [module = ""] = tool.split(".");
    const entry = catalog.find(workspace, module);
    // If the module cannot be asked, the call will say why.
    const described = entry?.enabled ? await catalog.describe(entry).catch(() => undefined) : undefined;
    const declared = described?.declaration.tools.find(({ name }) => `${module}.${name}` === tool);
    return declared !== undefined && (declared.effect === Effect.READ || declared.idempotent);
  }

  barTo(head: RunHead, permission: Permission | undefined): PcxError | undefined {
    const { store, directory } = this.#parts;
    if (head.dry) {
      const tokenId = this.askers.get(head.id)?.tokenId;
      const isRevoked = tokenId !== undefined && directory.recheck(tokenId)?.disabled !== false;
      return isRevoked
        ? new PcxError("denied", "denied: the token that asked for this dry run is no longer good")
        : undefined;
    }
    const subject = subjectOf({ workspace: head.workspace, name: head.workflow });
    if (standingOf(store.documents, subject).withdrawals <= head.withdrawals) return undefined;
    if (permission && beyond(permissionsOf(approvalInForce(store.documents, subject)), [permission]).length === 0)
      return undefined;
    return new PcxError(
      "denied",
      `denied: the approval of workflow ${head.workflow} was withdrawn; once it is approved again, resume the run`,
    );
  }

  askerOf({ id }: RunHead): Party {
    const asker = this.askers.get(id);
    if (!asker) throw new PcxError("unavailable", "the host that began this dry run is gone; start it again");
    return asker.party;
  }

  async prepareChild(
    parent: RunHead,
    workflow: string,
    asked: readonly Permission[],
  ): Promise<{ head: RunHead; version: Loaded }> {
    const refuse = (why: string): PcxError => new PcxError("denied", `denied: ${why}`);
    const permission = asked.find((each) => "workflow" in each && each.workflow === workflow);
    if (!permission)
      throw refuse(
        `this step of workflow ${parent.workflow} may not run ${workflow.slice(0, 100)}; list it under within`,
      );
    const bar = this.barTo(parent, permission);
    if (bar) throw bar;
    const head = await this.starter.headFor({
      ...parent,
      name: workflow,
      startedBy: parent.id,
      nesting: parent.nesting + 1,
    });
    const version = await this.library.load(head.version);
    const asker = this.askers.get(parent.id);
    if (asker) this.askers.set(head.id, asker);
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
    const { documents } = this.#parts.store;
    const cap = documents.get("workflow", workspace, workflow)?.active?.concurrency ?? Infinity;
    return begun < cap && !documents.get("paused-workflow", workspace, workflow);
  }

  send(command: Command): Promise<void> {
    const deadline = Date.now() + SEND_PATIENCE_MS;
    return persist(
      () => this.#holder.route(command),
      (error) => Date.now() < deadline && !this.#draining && !hasCode(error, "overloaded"),
    );
  }

  post(question: Approval): Promise<void> {
    return postQuestion(this.#parts.mesh.state, question);
  }

  summarize(journal: Journal): Promise<void> {
    return this.history.save(journal);
  }

  isDraining(): boolean {
    return this.#draining;
  }

  retentionMs(): number {
    return this.#parts.retentionMs();
  }

  #follow(keys: readonly string[]): void {
    const { store, log } = this.#parts;
    this.#holder.reconsider();
    // A host that is stopping still ends calls whose approval is withdrawn, but starts nothing new.
    if (this.#draining) return;
    if (keys.some((key) => key.startsWith("workflow/"))) this.#timetable.refresh();
    const changed = keys.filter((key) => key.startsWith("custom-module/")).map((key) => key.split("/")[1] as string);
    for (const workspace of new Set(changed)) void askAgain(store, this.library, log, workspace);
  }

  async #sweepIfDue(): Promise<void> {
    const retentionMs = this.retentionMs();
    if (Date.now() - this.#sweptAt < Math.min(retentionMs, HOUR)) return;
    // The margin keeps a run that is being resumed at its last moment from being removed.
    await this.history.removeEnded(Date.now() - retentionMs - Math.min(retentionMs, MINUTE), () => !this.#draining);
    await sweepVersions(this.#parts.mesh, this.#parts.store);
    this.#sweptAt = Date.now();
  }
}
