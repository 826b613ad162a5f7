import { randomUUID } from "node:crypto";
import type { State } from "../../mesh/mesh.ts";
import type { Documents } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import type * as api from "../../proto/workflow/api.ts";
import { hasEnded } from "../../proto/workflow/api.ts";
import { type Actor, initiatorOf, isPerson, maySee, nameOf, requireRight } from "../core/auth/principal.ts";
import type { Engine } from "./engine.ts";
import { Journal, readHead } from "./runs/journal.ts";
import { outlineOf } from "./runs/outline.ts";
import { isRunId, type RunHead } from "./runs/state.ts";
import { changesOf, pollUntil, valuesOfRun, viewOfRun } from "./runs/view.ts";
import { readDraft } from "./versions/compile.ts";

/** The operations on runs, each with its check of the actor's rights. */
export class RunService {
  readonly #engine: Engine;
  readonly #documents: Documents;
  readonly #state: State;

  constructor(engine: Engine, documents: Documents, state: State) {
    this.#engine = engine;
    this.#documents = documents;
    this.#state = state;
  }

  async start(
    actor: Actor,
    name: string,
    { inputs = {}, dry = false, source, version, idempotencyKey }: api.NewRun,
  ): Promise<api.StartedRun> {
    const { starter, dryRunActors } = this.#engine;
    const { workspace, caller, nesting = 0, trace } = actor;
    // Whoever decides on a workflow may see what it would do.
    if (!dry || actor.principal.rights.role !== "approver") requireRight(actor, "workflows", name);
    if (source !== undefined && !dry)
      throw new PcxError("invalid", "only a dry run takes a source; add the workflow to run it");
    const request = { workspace, name, dry, caller, nesting, trace, ...initiatorOf(actor) };
    const draft = source === undefined ? undefined : readDraft({ source });
    if (draft && draft.file.name !== name)
      throw new PcxError("invalid", `the source is that of ${draft.file.name}, and not of ${name}`);
    const head = draft
      ? await starter.headForDraft(request, await this.#engine.definitions.compile(actor, draft))
      : await starter.headFor(request);
    const key = idempotencyKey && `asked ${idempotencyKey}`;
    if (version !== undefined && version !== head.version.number) {
      // The first try may have started that version before it was replaced.
      const earlier = await starter.startedWith(head, key);
      if (earlier) return { ...earlier, replayed: true };
      throw new PcxError(
        "conflict",
        `version ${head.version.number} of ${name} would run, not version ${version}, so nothing was started; read it again`,
      );
    }
    if (dry) dryRunActors.set(head.id, actor);
    else if (this.#documents.get("paused-workflow", workspace, name))
      throw new PcxError("conflict", `workflow ${name} is paused; \`pcx workflow unpause ${name}\` lets it run`);
    const run = await starter.start(head, { inputs, trigger: { kind: "asked" }, key });
    return run.id === head.id ? run : { ...run, replayed: true };
  }

  async list(actor: Actor, query: api.RunsQuery): Promise<api.RunsPage> {
    if (query.before !== undefined && !isRunId(query.before))
      throw new PcxError("invalid", "before must be the id of a run");
    return this.#engine.history.list(actor.workspace, query, (workflow) => maySee(actor, workflow));
  }

  /** `left` aborts when nobody waits for the answer any more. */
  async get(actor: Actor, id: string, { wait, ...query }: api.RunQuery, left?: AbortSignal): Promise<api.Run> {
    const head = await this.#find(actor, id);
    const journal = new Journal(this.#state, id);
    await pollUntil(
      async () => (await journal.catchUp()) && hasEnded(journal.state.run.status),
      wait,
      () => this.#isWanted(left),
    );
    if (journal.revision === 0) throw noSuchRun(id);
    return viewOfRun(journal, Object.keys((await this.#engine.load(head)).file.steps), query);
  }

  async outline(
    actor: Actor,
    id: string,
    { after = 0, wait }: api.ChangesQuery,
    left?: AbortSignal,
  ): Promise<api.RunOutline> {
    const head = await this.#find(actor, id);
    const journal = new Journal(this.#state, id);
    await pollUntil(
      async () => (await journal.catchUp()) && journal.revision > after,
      wait,
      () => this.#isWanted(left),
    );
    if (journal.revision === 0) throw noSuchRun(id);
    return outlineOf(journal, (await this.#engine.load(head)).program);
  }

  async values(actor: Actor, id: string): Promise<api.RunValues> {
    await this.#find(actor, id);
    const journal = new Journal(this.#state, id);
    if (!(await journal.catchUp())) throw noSuchRun(id);
    return valuesOfRun(journal);
  }

  async changes(
    actor: Actor,
    id: string,
    { after = 0, wait }: api.ChangesQuery,
    left?: AbortSignal,
  ): Promise<api.Changes> {
    await this.#find(actor, id);
    let changes: api.Changes = { revision: after, items: [] };
    const look = async (): Promise<boolean> => {
      changes = await changesOf(this.#state, id, after);
      return changes.revision > after;
    };
    await pollUntil(look, wait, () => this.#isWanted(left));
    return changes;
  }

  async cancel(actor: Actor, run: string): Promise<void> {
    requireRight(actor, "workflows", (await this.#find(actor, run)).workflow);
    await this.#engine.send({ do: "cancel", run, by: nameOf(actor) });
  }

  async signal(actor: Actor, run: string, { signal: name, payload = null, idempotencyKey }: api.Signal): Promise<void> {
    requireRight(actor, "workflows", (await this.#find(actor, run)).workflow);
    await this.#engine.send({
      do: "signal",
      run,
      name,
      payload,
      id: `${name} ${idempotencyKey ?? randomUUID()}`,
      by: nameOf(actor),
    });
  }

  async resume(actor: Actor, run: string, { outputs = {} }: api.Resumption): Promise<void> {
    const { workflow } = await this.#find(actor, run);
    if (!isPerson(actor))
      throw new PcxError("denied", "denied: only a person may resume a run, since that can send a call again");
    if (actor.principal.rights.role !== "approver") requireRight(actor, "workflows", workflow);
    const journal = new Journal(this.#state, run);
    await journal.catchUp();
    if (journal.state.isHeld) {
      if (Object.keys(outputs).length > 0)
        throw new PcxError("invalid", `${run} is held, and has not failed; release it with no outputs, or cancel it`);
      return this.#engine.send({ do: "release", run });
    }
    await this.#engine.send({ do: "resume", run, id: randomUUID(), outputs, by: nameOf(actor) });
  }

  #isWanted(left: AbortSignal | undefined): boolean {
    return !left?.aborted && !this.#engine.isDraining();
  }

  async #find(actor: Actor, id: string): Promise<RunHead> {
    const head = isRunId(id) ? await readHead(this.#state, id) : undefined;
    if (head?.workspace !== actor.workspace || !maySee(actor, head.workflow)) throw noSuchRun(id);
    // Its reads were made with rights that others may lack.
    if (head.dry && head.author !== actor.author && !isPerson(actor)) throw noSuchRun(id);
    return head;
  }
}

function noSuchRun(id: string): PcxError {
  return new PcxError("not_found", `there is no run ${id}; \`pcx runs\` lists those that are kept`);
}
