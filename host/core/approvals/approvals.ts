import type { Identity } from "../../../access/directory.ts";
import type { EventQueue } from "../../../mesh/events.ts";
import type { Approval, ApprovalQuery, Decision } from "../../../proto/api/approvals.ts";
import { HELD_PREFIX } from "../../../proto/api/held-request.ts";
import { approvalDecided } from "../../../proto/events.ts";
import { PcxError } from "../../../proto/failure.ts";
import { authorOf, requireAccess } from "../auth/identity.ts";
import type { Store } from "../store/store.ts";
import type { Transaction } from "../store/transaction.ts";
import { requireApprover, withApprovers } from "./approvers.ts";
import { recordVerdict, type Verdict, withCurrentDifference } from "./requests.ts";

const DEFAULT_PAGE = 200;
const MAX_READ_AT_ONCE = 1000;
/** Of each kind of question. They are stored by id, so all must be read to put them in any other order. */
export const MAX_ORDERED = 5000;
const STATUS_BY_VERB = { approve: "approved", reject: "rejected", withdraw: "withdrawn" } as const;
export type Verb = keyof typeof STATUS_BY_VERB;

/** Puts a verdict into effect, in the commit that records it. */
export type OnVerdict = (transaction: Transaction, approval: Approval) => void;
type Prepare = (approval: Approval) => Promise<void>;

/**
 * A source of one-off questions, such as decision steps. There are too many for the configuration, so it stores them.
 */
export interface Questions {
  /** Begins each of their ids. */
  readonly prefix: string;
  /** In order of id. */
  pending(workspace: string, page: { after?: string | undefined; limit: number }): Promise<Approval[]>;
  find(workspace: string, id: string): Promise<Approval | undefined>;
  /** Fails with `notOpen` unless this is the first answer, and in time. */
  answer(question: Approval, status: "approved" | "rejected", verdict: Verdict): Promise<void>;
  /** Only where a yes waits to be used. */
  withdraw?(question: Approval, verdict: Verdict): Promise<void>;
}

export function notOpen({ id, kind, status, decidedBy }: Approval): PcxError {
  const undecided = kind === "call" && !id.startsWith(HELD_PREFIX) ? "ended with its turn" : `is ${status}`;
  const why = decidedBy ? `is already decided: ${status} by ${decidedBy}` : undecided;
  return new PcxError("conflict", `${id} ${why}, so nothing was changed; \`pcx approvals\` lists what still waits`);
}

function isAbout({ kind, subject }: ApprovalQuery): (approval: Approval) => boolean {
  return (approval) => [approval.kind, undefined].includes(kind) && [approval.subject, undefined].includes(subject);
}

function placeInQueue({ askedAt, id }: Approval): string {
  return askedAt + id;
}

function lastClosed(approvals: readonly Approval[], after: string): Approval[] {
  const placeOf = ({ decidedAt, askedAt, id }: Approval): string => (decidedAt ?? askedAt) + id;
  const closed = approvals.filter(({ status }) => status !== "pending");
  closed.sort((a, b) => (placeOf(a) < placeOf(b) ? 1 : -1));
  return closed.slice(closed.findIndex(({ id }) => id === after) + 1);
}

/** Everything that waits for a person. Only `decide` records a decision, and no tool can reach it. */
export class Approvals {
  readonly #store: Store;
  readonly #events: EventQueue;
  readonly #kinds = new Map<string, { onVerdict: OnVerdict; prepare: Prepare | undefined }>();
  readonly #questions: Questions[] = [];

  constructor(store: Store, events: EventQueue) {
    this.#store = store;
    this.#events = events;
  }

  /** `prepare` runs after a person approves, just before the approval takes effect. */
  addKind(kind: string, onVerdict: OnVerdict, prepare?: Prepare): void {
    this.#kinds.set(kind, { onVerdict, prepare });
  }

  addQuestions(questions: Questions): void {
    this.#questions.push(questions);
  }

  /** A page that is shorter than `limit` is the last. */
  async list(workspace: string, query: ApprovalQuery): Promise<Approval[]> {
    const { status, order, after = "", limit = DEFAULT_PAGE } = query;
    await this.#catchUp();
    let found: Approval[];
    if (status === "closed") {
      found = lastClosed(this.#store.documents.list("approval", workspace).filter(isAbout(query)), after);
    } else if (order === "oldest") {
      // It may have been decided since it ended the page before, and so be missing from the list.
      const from = after && placeInQueue(await this.#find(workspace, after));
      found = await this.#matching(workspace, { ...query, after: undefined }, MAX_ORDERED);
      found = found.filter((approval) => placeInQueue(approval) > from);
      found.sort((a, b) => (placeInQueue(a) < placeInQueue(b) ? -1 : 1));
    } else {
      found = await this.#matching(workspace, query, limit);
      found.sort((a, b) => (a.id < b.id ? -1 : 1));
    }
    return found.slice(0, limit).map((approval) => withApprovers(this.#store.documents, approval));
  }

  /** Of each source of questions, the first `count` by id, or a few more. */
  async #matching(workspace: string, query: ApprovalQuery, count: number): Promise<Approval[]> {
    const { status = "pending", after = "" } = query;
    const { documents } = this.#store;
    const isWanted = (approval: Approval): boolean =>
      approval.id > after && [approval.status, "all"].includes(status) && isAbout(query)(approval);
    const stored = documents.list("approval", workspace).filter(isWanted);
    const found = stored.map((approval) => withCurrentDifference(documents, approval));
    const limit = Math.min(count, MAX_READ_AT_ONCE);
    for (const questions of ["pending", "all"].includes(status) ? this.#questions : []) {
      for (let from = query.after, wanted = found.length + count; found.length < wanted; ) {
        const page = await questions.pending(workspace, { after: from, limit });
        found.push(...page.filter(isWanted));
        if (page.length < limit) break;
        from = page.at(-1)?.id;
      }
    }
    return found;
  }

  async get(workspace: string, id: string): Promise<Approval> {
    return withApprovers(this.#store.documents, await this.#find(workspace, id));
  }

  async decide(identity: Identity, workspace: string, id: string, verb: Verb, decision: Decision): Promise<Approval> {
    requireAccess(identity, "approver");
    const author = authorOf(identity);
    const status = STATUS_BY_VERB[verb];
    const verdict = { decidedBy: author, decidedAt: new Date().toISOString(), comment: decision.comment };
    const source = this.#sourceOf(id);
    if (source) {
      const question = await this.#find(workspace, id);
      if (status === "withdrawn" && !source.withdraw)
        throw new PcxError("conflict", `${id} is a question, and its answer is final`);
      this.#requireOpen(question, verb, identity, decision);
      const answered = { ...question, status, ...verdict };
      await this.#events.publishAround(approvalDecided(answered), async () =>
        status === "withdrawn" ? source.withdraw?.(question, verdict) : source.answer(question, status, verdict),
      );
      return answered;
    }
    if (verb === "approve") {
      const approval = await this.#find(workspace, id);
      this.#requireOpen(approval, verb, identity, decision);
      await this.#kinds.get(approval.kind)?.prepare?.(approval);
    }
    return this.#store.change({ author, reason: `${verb} ${id}` }, (transaction) => {
      const approval = this.#stored(workspace, id);
      this.#requireOpen(approval, verb, identity, decision);
      const onVerdict = this.#kinds.get(approval.kind)?.onVerdict;
      if (!onVerdict) throw new PcxError("unavailable", `this host knows no ${approval.kind} approvals; upgrade it`);
      const decided = recordVerdict(transaction, approval, status, verdict);
      onVerdict(transaction, decided);
      return decided;
    });
  }

  #requireOpen(approval: Approval, verb: Verb, identity: Identity, decision: Decision): void {
    const { hash = approval.hash, version = approval.version } = decision;
    const { id, status, askedBy } = approval;
    const author = authorOf(identity);
    if (verb === "withdraw" && status === "pending")
      throw new PcxError("conflict", `${id} is not approved, so there is nothing to withdraw; reject it instead`);
    if (status !== (verb === "withdraw" ? "approved" : "pending")) throw notOpen(approval);
    if (hash !== approval.hash)
      throw new PcxError("conflict", `${id} is not the request with that hash; read it again`);
    if (version !== approval.version) {
      const about = approval.version ? `version ${approval.version} of ${approval.subject}` : "no version";
      throw new PcxError(
        "conflict",
        `${id} is about ${about}, not version ${version}, so nothing was decided; read it again`,
      );
    }
    // Withdrawing only takes rights away, and may be urgent.
    if (verb !== "withdraw") requireApprover(this.#store.documents, identity, approval);
    if (verb === "approve" && askedBy.includes(author) && this.#store.documents.get("approval-policy")?.secondPerson)
      throw new PcxError("denied", `denied: ${author} asked for ${id}, so another person must approve it`);
  }

  async #find(workspace: string, id: string): Promise<Approval> {
    await this.#catchUp();
    return (await this.#sourceOf(id)?.find(workspace, id)) ?? this.#stored(workspace, id);
  }

  #stored(workspace: string, id: string): Approval {
    const approval = this.#store.documents.get("approval", workspace, id);
    if (approval) return withCurrentDifference(this.#store.documents, approval);
    throw new PcxError("not_found", `workspace ${workspace} has no approval ${id}; \`pcx approvals\` lists them`);
  }

  #sourceOf(id: string): Questions | undefined {
    return this.#questions.find(({ prefix }) => id.startsWith(prefix));
  }

  /** Picks up changes that another host has just acknowledged. If the mesh is down, the replica answers as it is. */
  #catchUp(): Promise<void> {
    return this.#store.replica.catchUp().catch(() => {});
  }
}
