/**
 * The questions of `confirm` rules, in a bucket that hosts and gateways both write.
 *
 * `slot/WORKSPACE/ASKER/FINGERPRINT` holds the latest question about one request. It changes only by compare-and-set,
 * which is what lets copies share a question, and only one of them spend its yes. `asked/WORKSPACE/ID` holds a
 * question's sealed content, and how the question ended once it has left its slot. An id spells out its slot.
 *
 * An answered question keeps its slot for an hour or more. So that listing and counting need not read all of those,
 * `waiting/WORKSPACE/ASKER/FINGERPRINT` marks each slot whose question may be pending. The slot has the last word.
 */

import { hash, randomBytes } from "node:crypto";
import pMap from "p-map";
import type { Keyring } from "../access/keyring.ts";
import { nameInFleet } from "../access/name-in-fleet.ts";
import { unlessRaced } from "../mesh/compare-and-set.ts";
import { EventQueue } from "../mesh/events.ts";
import { decodeFramed, decodeJson, encodeFramed, encodeJson } from "../mesh/format.ts";
import type { KeyPage, State, Versioned } from "../mesh/mesh.ts";
import { KeyedMutex } from "../mesh/pacing.ts";
import { everyPage, everyValue } from "../mesh/state-pages.ts";
import { HELD_PREFIX } from "../proto/api/held-request.ts";
import type { Documents } from "../proto/config/documents.ts";
import { approvalRequested } from "../proto/events.ts";
import { hasCode, PcxError } from "../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../proto/fields.ts";
import { Effect } from "../proto/module/declaration.ts";
import { DAY, durationMs, HOUR, KiB, MiB } from "../proto/units.ts";
import { type Asking, asApproval, type Content, isOpen, isPast, type Question, stands } from "./question.ts";

export const MAX_BODY_BYTES = 256 * KiB;
export const MAX_OPEN_QUESTIONS = 100;
export const DEFAULT_EXPIRY_MS = DAY;
export const MAX_ANSWER_LIFE_MS = HOUR;
const BUCKET = "confirmations";
const PAGE = { limit: 500, maxBytes: 4 * MiB };
const READS_AT_ONCE = 16;
const ID = new RegExp(`^${HELD_PREFIX}([\\da-f]{6})([\\da-f]{16})[\\da-f]{4}$`);

type Place = Pick<Question, "workspace" | "id">;
type Range = Pick<KeyPage, "prefix" | "after">;

interface Slot {
  readonly question: Question;
  readonly revision: number;
}

function slotKey({ workspace, id }: Place): string {
  return `slot/${workspace}/${id.replace(ID, "$1/$2")}`;
}

function markKey(place: Place): string {
  return slotKey(place).replace("slot/", "waiting/");
}

function askedKey({ workspace, id }: Place): string {
  return `asked/${workspace}/${id}`;
}

export class QuestionStore {
  readonly #state: State;
  readonly #documents: Documents;
  readonly #keyring: Keyring;
  readonly #events: EventQueue;
  /** One new question at a time for each asker, so that a burst cannot pass the limit. */
  readonly #mutex = new KeyedMutex();

  constructor(state: State, documents: Documents, keyring: Keyring) {
    this.#state = state;
    this.#documents = documents;
    this.#keyring = keyring;
    this.#events = new EventQueue(state, documents);
  }

  /** The question that stands for this request, which is a new one if there was none. */
  async ask(asking: Asking): Promise<Question> {
    const fresh = this.#questionFor(asking);
    const found = await this.#slotOf(fresh);
    if (found && stands(found.question)) return found.question;
    const folder = markKey(fresh).replace(/[^/]+$/, "");
    return this.#mutex.take(folder, async () => {
      for (;;) {
        const slot = await this.#slotOf(fresh);
        // One that was asked meanwhile is this copy's too, even if its yes is already spent.
        if (slot && (stands(slot.question) || slot.question.id !== found?.question.id)) return slot.question;
        if (!asking.isStep) await this.#requireRoom(folder, asking.content.caller);
        try {
          return await this.#post(fresh, asking.content, slot);
        } catch (error) {
          if (!hasCode(error, "conflict")) throw error;
        }
      }
    });
  }

  async find(place: Place): Promise<Question | undefined> {
    if (!ID.test(place.id)) return undefined;
    const slot = await this.#slotOf(place);
    if (slot?.question.id === place.id) return slot.question;
    const [question] = (await this.#asked(place)) ?? [];
    // It lost the race for its slot.
    return question && isOpen(question) ? { ...question, status: "superseded" } : question;
  }

  /** Undefined once its key has left the key file. */
  async contentOf(question: Question): Promise<Content | undefined> {
    const [, sealed] = (await this.#asked(question)) ?? [];
    if (!sealed || (question.keyId !== this.#keyId && !this.#keyring.ids.includes(question.keyId))) return undefined;
    const content = this.#keyring.open(askedKey(question), sealed) as Omit<Content, "body"> & { body: string };
    return { ...content, body: Buffer.from(content.body, "base64") };
  }

  /** In order of id. */
  async pending(
    workspace: string,
    { after = "", limit }: { after?: string | undefined; limit: number },
  ): Promise<Question[]> {
    const found: Question[] = [];
    // The slot of `after` is read again, since a later question may have taken it.
    const from = ID.test(after) ? markKey({ workspace, id: after }).slice(0, -1) : undefined;
    for await (const question of this.#pending({ prefix: `waiting/${workspace}/`, after: from }))
      if (question.id > after && found.push(question) === limit) break;
    return found;
  }

  /**
   * Changes a question that still has its slot. `change` gives undefined to leave it as it is, and runs again if another
   * process writes first. Says whether it was changed.
   */
  async update(place: Place, change: (question: Question) => Question | undefined): Promise<boolean> {
    for (;;) {
      const slot = await this.#slotOf(place);
      const changed = slot?.question.id === place.id && change(slot.question);
      if (!changed) return false;
      // Read first, so that the mark of the slot's next question is not the one deleted.
      const isAnswer = slot.question.status === "pending" && changed.status !== "pending";
      const mark = isAnswer && (await this.#state.get(BUCKET, markKey(place)));
      if (!(await unlessRaced(this.#state.put(BUCKET, slotKey(place), encodeJson(changed), slot.revision)))) continue;
      // A mark that stays is swept.
      if (mark) void this.#deleteIfUnchanged(mark).catch(() => {});
      return true;
    }
  }

  /** Until when an answer that is given now counts. */
  answerExpiry(): string {
    return new Date(Date.now() + Math.min(this.#expiryMs, MAX_ANSWER_LIFE_MS)).toISOString();
  }

  /** Frees the slots of questions that are past, and deletes those that were past before this time. */
  async sweep(before: number): Promise<void> {
    for await (const slot of this.#all({ prefix: "slot/" })) {
      const question = this.#current(decodeJson(slot.value));
      if (!isPast(question)) continue;
      await this.#archive(question);
      await this.#deleteIfUnchanged(slot);
    }
    for await (const mark of this.#all({ prefix: "waiting/" }))
      if (isPast(decodeJson(mark.value)) && !(await this.#pendingAt(mark))) await this.#deleteIfUnchanged(mark);
    for await (const { key, value } of this.#all({ prefix: "asked/" })) {
      // An answer may outlast the question by this much.
      const lastsUntil = Date.parse(decodeFramed<Question>(value)[0].expiresAt) + MAX_ANSWER_LIFE_MS;
      if (lastsUntil < before) await this.#state.delete(BUCKET, key);
    }
  }

  get #keyId(): string {
    return this.#keyring.inUse(this.#documents);
  }

  get #expiryMs(): number {
    const expires = this.#documents.get("approval-policy")?.expires;
    return expires === undefined ? DEFAULT_EXPIRY_MS : durationMs(expires);
  }

  #questionFor({ workspace, kind, subject, approvers, tokenId, summary, content, identity, isStep }: Asking): Question {
    const { caller, sender, run, step, rule } = content;
    const keyId = this.#keyId;
    const author = this.#authorOf(workspace, caller, tokenId);
    // Keyed, so that whoever reads the store cannot test guesses at a body.
    const terms = JSON.stringify([workspace, kind, author, sender, run, step, rule, approvers, identity]);
    const fingerprint = this.#keyring.fingerprint(keyId, terms);
    const asker = hash("sha256", isStep ? `workflow ${subject}` : `caller ${author}`);
    const now = Date.now();
    return {
      id: HELD_PREFIX + asker.slice(0, 6) + fingerprint.slice(0, 16) + randomBytes(2).toString("hex"),
      ...{ workspace, kind, subject, approvers, keyId, run },
      status: "pending",
      hash: fingerprint,
      asks: [{ text: summary, ...(kind === "request" && { effect: Effect.EXTERNAL }) }],
      askedBy: [author],
      askedAt: new Date(now).toISOString(),
      expiresAt: new Date(now + this.#expiryMs).toISOString(),
    };
  }

  /** An operator acts in workspaces other than their own. */
  #authorOf(workspace: string, name: string, tokenId: string | undefined): string {
    const isVisitor = tokenId === undefined && !this.#documents.get("caller", workspace, name);
    const home = this.#documents.get("token", tokenId ?? "")?.workspace ?? (isVisitor ? DEFAULT_WORKSPACE : workspace);
    return nameInFleet({ workspace: home, name });
  }

  async #requireRoom(prefix: string, caller: string): Promise<void> {
    let open = 0;
    for await (const _ of this.#pending({ prefix })) open++;
    if (open < MAX_OPEN_QUESTIONS) return;
    throw new PcxError(
      "rate_limited",
      `${MAX_OPEN_QUESTIONS} requests of ${caller} already wait for a person, so this one was not sent and asks nobody; try again once some are decided`,
    );
  }

  async #post(fresh: Question, content: Content, earlier: Slot | undefined): Promise<Question> {
    const { usedAt, id } = earlier?.question ?? {};
    const warning = usedAt ? [{ text: `this is a repeat: the same was approved as ${id}, and sent at ${usedAt}` }] : [];
    const question = { ...fresh, asks: [...fresh.asks, ...warning] };
    const key = askedKey(question);
    const sealed = this.#keyring.seal(question.keyId, key, { ...content, body: content.body.toString("base64") });
    await Promise.all([
      this.#state.put(BUCKET, key, encodeFramed(question, sealed)),
      this.#state.put(BUCKET, markKey(question), encodeJson({ expiresAt: question.expiresAt })),
    ]);
    if (earlier) await this.#archive(earlier.question);
    await this.#events.publishAround(approvalRequested(asApproval(question), question.run), () =>
      this.#state.put(BUCKET, slotKey(question), encodeJson(question), earlier?.revision ?? 0),
    );
    return question;
  }

  async #archive(question: Question): Promise<void> {
    const [, sealed] = (await this.#asked(question)) ?? [];
    if (sealed) await this.#state.put(BUCKET, askedKey(question), encodeFramed(question, sealed));
  }

  async #asked(place: Place): Promise<[Question, Buffer] | undefined> {
    const stored = await this.#state.get(BUCKET, askedKey(place));
    return stored && decodeFramed<Question>(stored.value);
  }

  async #slotOf(place: Place): Promise<Slot | undefined> {
    const stored = await this.#state.get(BUCKET, slotKey(place));
    return stored && { question: this.#current(decodeJson(stored.value)), revision: stored.revision };
  }

  /** After a rotation of the secrets key, a repeat has another fingerprint, and so asks anew. */
  #current(question: Question): Question {
    if (!isOpen(question)) return question;
    if (isPast(question)) return { ...question, status: "expired" };
    return question.keyId === this.#keyId ? question : { ...question, status: "superseded" };
  }

  async #pendingAt(mark: Versioned): Promise<Question | undefined> {
    const slot = await this.#state.get(BUCKET, mark.key.replace("waiting/", "slot/"));
    const question = slot && this.#current(decodeJson(slot.value));
    return question?.status === "pending" ? question : undefined;
  }

  async *#pending(marks: Range): AsyncGenerator<Question> {
    for await (const page of everyPage(this.#state, BUCKET, { ...marks, ...PAGE })) {
      const questions = await pMap(page, (mark) => this.#pendingAt(mark), { concurrency: READS_AT_ONCE });
      yield* questions.filter((question) => question !== undefined);
    }
  }

  async #deleteIfUnchanged({ key, revision }: Versioned): Promise<void> {
    await unlessRaced(this.#state.delete(BUCKET, key, revision));
  }

  #all(range: Range): AsyncGenerator<Versioned> {
    return everyValue(this.#state, BUCKET, { ...range, ...PAGE });
  }
}
