import { randomBytes } from "node:crypto";
import { webhookBinding } from "../../access/secret-bindings.ts";
import { type NamesQuery, pickPage } from "../../proto/api/paging.ts";
import { PcxError } from "../../proto/failure.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Added, Checked, Webhook, Workflow, WorkflowDetail } from "../../proto/workflow/api.ts";
import type { WorkflowDocument } from "../../proto/workflow/documents.ts";
import type { Trigger, WorkflowSource } from "../../proto/workflow/format.ts";
import { approvalStateOf } from "../core/approvals/requests.ts";
import { type Actor, isPerson, maySee, requireRight } from "../core/auth/principal.ts";
import type { Store } from "../core/store/store.ts";
import type { Transaction } from "../core/store/transaction.ts";
import { nextTime } from "./language/schedule.ts";
import { inputShape } from "./language/shapes.ts";
import { askOf } from "./permissions/coverage.ts";
import { graphOf } from "./runs/outline.ts";
import { isoOf } from "./runs/state.ts";
import { type Draft, readDraft, requestedBy } from "./versions/compile.ts";
import type { Library } from "./versions/library.ts";
import {
  addVersion,
  existingWorkflow,
  type NewWorkflowVersion,
  removeWorkflow,
  subjectOf,
} from "./versions/versions.ts";

/** The operations on workflows' definitions, each with its check of the actor's rights. */
export class WorkflowDefinitions {
  readonly #store: Store;
  readonly #library: Library;

  constructor(store: Store, library: Library) {
    this.#store = store;
    this.#library = library;
  }

  async check(actor: Actor, source: WorkflowSource): Promise<Checked> {
    const draft = readDraft(source);
    if (!isPerson(actor)) requireRight(actor, "workflows", draft.file.name);
    const { compiled } = await this.compile(actor, draft);
    return { name: compiled.file.name, asks: requestedBy(compiled).map(askOf) };
  }

  async add(actor: Actor, source: WorkflowSource): Promise<Added> {
    const draft = readDraft(source);
    requireRight(actor, "workflows", draft.file.name);
    const candidate = await this.compile(actor, draft);
    await this.#library.store(candidate);
    return this.#change(actor, "add", draft.file.name, (transaction) =>
      addVersion(transaction, candidate, "api", actor.author),
    );
  }

  async compile({ workspace }: Actor, draft: Draft): Promise<NewWorkflowVersion> {
    await this.#catchUp();
    return this.#library.compile(workspace, draft);
  }

  async list(actor: Actor, query: NamesQuery = {}): Promise<Workflow[]> {
    await this.#catchUp();
    const documents = this.#store.documents.list("workflow", actor.workspace);
    const seen = documents.filter(({ name }) => maySee(actor, name));
    return pickPage(seen, ({ name }) => name, query).map((document) => this.#view(document));
  }

  async get(actor: Actor, name: string, number?: number): Promise<WorkflowDetail> {
    if (!isPerson(actor)) requireRight(actor, "workflows", name);
    await this.#catchUp();
    const document = existingWorkflow(this.#store.documents, { workspace: actor.workspace, name });
    const { latest, active, earlier } = document;
    const version = [latest, active, ...earlier].find((each) => each?.number === (number ?? latest.number));
    if (!version)
      throw new PcxError("not_found", `workflow ${name} lists no version ${number}; its latest is ${latest.number}`);
    const { source, permissions, file, program } = await this.#library.load(version);
    return {
      ...this.#view(document),
      version: version.number,
      source,
      asks: requestedBy({ file, permissions }).map(askOf),
      inputs: inputShape(file) as JsonObject,
      steps: graphOf(program),
      versions: [...earlier, latest].map(({ number, hash, addedBy, addedAt }) => ({ number, hash, addedBy, addedAt })),
    };
  }

  remove(actor: Actor, name: string): Promise<void> {
    return this.#change(actor, "delete", name, (transaction) =>
      removeWorkflow(transaction, { workspace: actor.workspace, name }, "api"),
    );
  }

  /** It works on what the file owns, and outlasts `apply`. */
  async setPaused(actor: Actor, name: string, paused: boolean): Promise<Workflow> {
    const { workspace } = actor;
    const document = await this.#change(actor, paused ? "pause" : "unpause", name, (transaction) => {
      if (paused) transaction.put("paused-workflow", [workspace, name], { workspace });
      else transaction.remove("paused-workflow", workspace, name);
      return existingWorkflow(transaction.documents, { workspace, name });
    });
    return this.#view(document);
  }

  async setWebhookSecret(actor: Actor, name: string, given: string | undefined): Promise<Webhook> {
    const named = { workspace: actor.workspace, name };
    const value = given ?? `whsec_${randomBytes(32).toString("base64")}`;
    await this.#change(actor, "set the webhook secret of", name, (transaction) => {
      if (!existingWorkflow(transaction.documents, named).latest.on?.some(({ webhook }) => webhook))
        throw new PcxError("conflict", `workflow ${name} has no webhook; give it one, as in on: { webhook: standard }`);
      const secret = transaction.seal(webhookBinding(named), value);
      transaction.put("webhook", [named.workspace, name], { ...named, secret }, secret);
    });
    return { path: `/hooks/${named.workspace}/${name}`, secret: given === undefined ? value : undefined };
  }

  async #change<T>(actor: Actor, verb: string, name: string, edit: (transaction: Transaction) => T): Promise<T> {
    requireRight(actor, "workflows", name);
    const { kind, name: sender } = actor.principal.sender;
    const reason = `${verb} workflow ${name}${kind === "caller" ? "" : `, through ${kind} ${sender}`}`;
    return this.#store.change({ author: actor.author, reason }, edit);
  }

  #view({ workspace, name, owner, latest, active }: WorkflowDocument): Workflow {
    const { documents } = this.#store;
    const { approved, pending = null } = approvalStateOf(documents, subjectOf({ workspace, name }));
    const status = !active ? "unapproved" : documents.get("paused-workflow", workspace, name) ? "paused" : "active";
    const { description, on = [] } = active ?? latest;
    const times = on.flatMap((trigger) =>
      trigger.cron && status === "active" ? (nextTime(trigger, Date.now()) ?? []) : [],
    );
    return {
      workspace,
      name,
      description,
      owner,
      status,
      active: active?.number,
      latest: latest.number,
      approved,
      approval: pending,
      triggers: on.map(describeTrigger),
      nextRunAt: times.length > 0 ? isoOf(Math.min(...times)) : undefined,
    };
  }

  #catchUp(): Promise<void> {
    return this.#store.replica.catchUp().catch(() => {});
  }
}

function describeTrigger({ cron, timezone = "UTC", webhook, event }: Trigger): string {
  return cron ? `cron ${cron} ${timezone}` : webhook ? `webhook ${webhook}` : `event ${event}`;
}
