import type { Keyring } from "../access/keyring.ts";
import { asBuffer } from "../mesh/format.ts";
import type { Mesh, Stop } from "../mesh/mesh.ts";
import { waitAtMost } from "../mesh/pacing.ts";
import type { Signal } from "../platform/signal.ts";
import type { Documents } from "../proto/config/documents.ts";
import { failureOf, PcxError } from "../proto/failure.ts";
import { durationMs, SECOND } from "../proto/units.ts";
import { type Asking, isNo, isUnspentYes, type Question } from "./question.ts";
import { QuestionStore } from "./question-store.ts";

export const DEFAULT_HOLD_MS = 30 * SECOND;
/** For one caller in one process. A held request takes no place in the caller's `limits`. */
export const MAX_HELD = 1000;
/** An answer is also broadcast, but that can be lost. */
const POLL_MS = 2 * SECOND;

export interface HoldTerms {
  /** Of the whole call, if it has one. Half of the time is kept for sending. */
  readonly timeLeftMs: number;
  /** Whoever asked no longer waits. */
  readonly signal: Signal;
}

interface Waiter {
  readonly id: string;
  wake(): void;
}

/** Holds requests and tool calls until a person answers, and spends each yes on one of them. */
export class Confirmer {
  readonly questions: QuestionStore;
  readonly #mesh: Mesh;
  readonly #documents: Documents;
  readonly #heldByCaller = new Map<string, number>();
  readonly #waiters = new Set<Waiter>();
  #stopListening: Stop | undefined;
  #isClosed = false;

  constructor(mesh: Mesh, documents: Documents, keyring: Keyring) {
    this.questions = new QuestionStore(mesh.state, documents, keyring);
    this.#mesh = mesh;
    this.#documents = documents;
  }

  get held(): number {
    return [...this.#heldByCaller.values()].reduce((sum, count) => sum + count, 0);
  }

  /** Resolves with a yes that is still to be spent. Otherwise it throws, with `approval_required` if nobody answered. */
  async hold(asking: Asking, terms: HoldTerms): Promise<Question> {
    const { caller } = asking.content;
    const key = `${asking.workspace}/${caller}`;
    if ((this.#heldByCaller.get(key) ?? 0) >= MAX_HELD)
      throw new PcxError("rate_limited", `${MAX_HELD} requests of ${caller} are held for a person; send fewer at once`);
    this.#count(key, 1);
    try {
      const question = await this.#awaitAnswer(asking, terms).catch(rethrowUnreachable);
      if (isUnspentYes(question)) return question;
      throw question.status === "pending" && this.#isClosed ? stopping(question) : refusalOf(question);
    } finally {
      this.#count(key, -1);
    }
  }

  /** Of all who call this with one yes, in whatever process, it resolves for at most one. */
  async spend(yes: Question): Promise<void> {
    const use = (question: Question): Question | undefined =>
      isUnspentYes(question) ? { ...question, usedAt: new Date().toISOString() } : undefined;
    if (await this.questions.update(yes, use).catch(rethrowUnreachable)) return;
    throw refusalOf(await this.#reread(yes).catch(rethrowUnreachable));
  }

  /** For whoever spent it, and is certain that nothing was done. */
  async refund(yes: Question): Promise<void> {
    await this.questions.update(yes, (question) => ({ ...question, usedAt: undefined }));
  }

  /** Tells every process that this question has its answer. */
  announce({ id }: Question): void {
    this.#mesh.broadcast.publish("confirmed", Buffer.from(id));
  }

  /** Ends every hold, now and from now on. The questions stay open. */
  close(): void {
    this.#isClosed = true;
    this.#stopListening?.();
    for (const { wake } of this.#waiters) wake();
  }

  async #awaitAnswer(asking: Asking, { timeLeftMs, signal }: HoldTerms): Promise<Question> {
    const hold = this.#documents.get("approval-policy")?.hold;
    const holdMs = Math.min(hold === undefined ? DEFAULT_HOLD_MS : durationMs(hold), timeLeftMs / 2);
    const endsAt = performance.now() + (asking.isStep ? 0 : holdMs);
    this.#listen();
    let question = await this.questions.ask(asking);
    while (question.status === "pending" && performance.now() < endsAt && !signal.aborted && !this.#isClosed) {
      await this.#pause(question.id, Math.min(POLL_MS, endsAt - performance.now()), signal);
      if (!signal.aborted && !this.#isClosed) question = await this.#reread(question);
    }
    if (signal.aborted) throw new PcxError("cancelled", `the request was cancelled while it waited for ${question.id}`);
    return question;
  }

  async #reread(question: Question): Promise<Question> {
    return (await this.questions.find(question)) ?? { ...question, status: "superseded" };
  }

  async #pause(id: string, ms: number, signal: Signal): Promise<void> {
    const waiter = { id, wake(): void {} };
    const woken = new Promise<void>((resolve) => (waiter.wake = resolve));
    this.#waiters.add(waiter);
    signal.addEventListener("abort", waiter.wake);
    await waitAtMost(ms, woken);
    signal.removeEventListener("abort", waiter.wake);
    this.#waiters.delete(waiter);
  }

  #listen(): void {
    this.#stopListening ??= this.#mesh.broadcast.subscribe("confirmed", (body) => {
      const answered = asBuffer(body).toString();
      for (const { id, wake } of this.#waiters) if (id === answered) wake();
    });
  }

  #count(key: string, change: number): void {
    const held = (this.#heldByCaller.get(key) ?? 0) + change;
    if (held > 0) this.#heldByCaller.set(key, held);
    else this.#heldByCaller.delete(key);
  }
}

/** Why a request whose question is in this state is not sent. Models read these, and must learn what to do next. */
export function refusalOf(question: Question): PcxError {
  const { id: approval, kind, asks, status, decidedBy, comment, usedAt } = question;
  const what = asks[0]?.text;
  const refuse = (why: string): PcxError => new PcxError("denied", `denied: ${why}`, { approval });
  if (isNo(question))
    return refuse(
      `${decidedBy} said no to ${what} (${approval})${comment ? `: ${comment}` : ""}. Do not send it again`,
    );
  if (usedAt)
    return refuse(
      `the yes ${approval} was for one ${kind}, and an identical one has used it, so this copy was not sent. Send it again only if it is meant to happen twice`,
    );
  const state =
    status === "pending"
      ? `waits for a person to approve ${approval}`
      : `needs a new approval, since ${approval} is ${status}`;
  const advice = `Nothing was sent. Wait a little, then send exactly the same ${kind} again, with nothing changed. It goes through once a person has said yes`;
  return new PcxError("approval_required", `${what} ${state}. ${advice}`, { approval });
}

function stopping({ id: approval }: Question): PcxError {
  const detail = `this process is stopping, and ${approval} still waits for a person. Nothing was sent; send the same again`;
  return new PcxError("unavailable", detail, { approval });
}

/** Whatever became of a write to the store, the request itself has not left. */
function rethrowUnreachable(error: unknown): never {
  const { code, detail } = failureOf(error);
  if (code !== "unavailable" && code !== "outcome_unknown" && code !== "timeout") throw error;
  throw new PcxError(
    "unavailable",
    `this needs a person's yes, which cannot be looked up, so nothing was sent: ${detail}`,
  );
}
