import { hash } from "node:crypto";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import type { RunSummary } from "../../../proto/workflow/api.ts";
import { MAX_NESTING } from "../../../proto/workflow/format.ts";
import { approvalStateOf } from "../../core/approvals/requests.ts";
import type { Initiator } from "../../core/auth/principal.ts";
import type { Store } from "../../core/store/store.ts";
import { inputsFor } from "../language/shapes.ts";
import type { Library, LoadedWorkflow } from "../versions/library.ts";
import { existingWorkflow, type NewWorkflowVersion, subjectOf } from "../versions/versions.ts";
import type { RunCommand } from "./commands.ts";
import { Journal } from "./journal.ts";
import { type Shards, shardOfWorkflow } from "./shards.ts";
import { newRunId, type RunHead, summaryOf } from "./state.ts";
import { Values } from "./values.ts";

/** Which workflow is to run, and who asked for it. */
export type RunRequest = Named & Initiator & Pick<RunHead, "dry" | "caller" | "nesting" | "trace">;

export interface Start {
  readonly inputs: JsonObject;
  readonly trigger: JsonObject;
  /** An idempotency key: only the first start that has it creates a run. */
  readonly key?: string | undefined;
}

/** Where the id of a key's run is stored. */
function claimOf({ workspace, workflow, dry }: RunHead, key: string | undefined): string | undefined {
  return key === undefined || dry ? undefined : `claim/${workspace}/${workflow}/${hash("sha256", key)}`;
}

/** Creates runs, and hands each to the host that will drive it. */
export class Starter {
  readonly #store: Store;
  readonly #state: State;
  readonly #library: Library;
  readonly #shards: Pick<Shards, "own">;
  readonly #send: (command: RunCommand) => Promise<void>;

  constructor(
    store: Store,
    state: State,
    library: Library,
    shards: Pick<Shards, "own">,
    send: (command: RunCommand) => Promise<void>,
  ) {
    this.#store = store;
    this.#state = state;
    this.#library = library;
    this.#shards = shards;
    this.#send = send;
  }

  /** The head of a new run of the approved version or, for a dry run, of the latest. */
  async headFor(request: RunRequest): Promise<RunHead> {
    const { documents, replica } = this.#store;
    const { workspace, name, dry } = request;
    // So that a version which another host has just acknowledged is the one that runs.
    await replica.catchUp();
    const { latest, active } = existingWorkflow(documents, request);
    const version = dry ? latest : active;
    if (version)
      return this.#head(
        request,
        version,
        version.concurrency && !dry ? shardOfWorkflow(workspace, name) : this.#shards.own,
      );
    const { pending } = approvalStateOf(documents, subjectOf(request));
    const advice = pending
      ? `it waits for a person, who can say \`pcx approve ${pending}\``
      : "add it again to ask anew";
    throw new PcxError("denied", `denied: workflow ${name} is not approved; ${advice}`);
  }

  /** For a dry run of a text that is kept with the run alone. */
  async headForDraft(request: RunRequest, { hash, compiled }: NewWorkflowVersion): Promise<RunHead> {
    const head = this.#head(request, { number: 0, hash }, this.#shards.own);
    return {
      ...head,
      draft: await new Values(this.#state, head.id).keepApart(stringifyJson(stringifyJson(compiled))),
    };
  }

  versionOf({ id, version, draft }: RunHead): Promise<LoadedWorkflow> {
    return this.#library.load(version, draft && (() => new Values(this.#state, id).read(draft) as Promise<string>));
  }

  async start(proposed: RunHead, { inputs: given, trigger, key }: Start): Promise<RunSummary> {
    const inputs = inputsFor((await this.versionOf(proposed)).file, given);
    const claim = claimOf(proposed, key);
    const id = claim ? await this.#claim(claim, proposed.id) : proposed.id;
    const earlier = id === proposed.id ? undefined : await this.#summary(id);
    // With a claim and no run, the first start is still under way or was cut short, and this one completes it.
    if (earlier) return earlier;
    const head = { ...proposed, id, claim };
    await this.#send({ do: "start", run: id, head, inputs, trigger });
    return summaryOf(head, { status: "pending" });
  }

  /** The run that an earlier start with this key made. */
  async startedWith(proposed: RunHead, key: string | undefined): Promise<RunSummary | undefined> {
    const claim = claimOf(proposed, key);
    const stored = claim ? await this.#state.get("runs", claim) : undefined;
    return stored && this.#summary(decodeJson(stored.value));
  }

  async #summary(id: string): Promise<RunSummary | undefined> {
    const journal = new Journal(this.#state, id);
    return (await journal.catchUp()) ? journal.state.summary() : undefined;
  }

  #head(request: RunRequest, { number, hash }: RunHead["version"], shard: string): RunHead {
    const { workspace, name, dry, caller, author, startedBy, nesting, trace } = request;
    if (nesting > MAX_NESTING)
      throw new PcxError(
        "denied",
        `denied: a run of ${name} would pass the limit of ${MAX_NESTING} runs that start each other; look for a loop`,
      );
    const { withdrawals } = approvalStateOf(this.#store.documents, subjectOf(request));
    const startedAt = Date.now();
    const id = newRunId(shard, startedAt);
    return {
      id,
      workspace,
      workflow: name,
      version: { number, hash },
      withdrawals,
      dry,
      caller,
      author,
      startedBy,
      startedAt,
      nesting,
      trace,
    };
  }

  async #claim(claim: string, id: string): Promise<string> {
    for (;;) {
      const stored = await this.#state.get("runs", claim);
      if (stored) return decodeJson(stored.value);
      try {
        await this.#state.put("runs", claim, encodeJson(id), 0);
        return id;
      } catch (error) {
        if (!hasCode(error, "conflict")) throw error;
      }
    }
  }
}
