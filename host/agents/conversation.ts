import { randomUUID } from "node:crypto";
import type { ConversationName, ConversationView, Entry } from "../../proto/agent/port.ts";
import { type Failure, PcxError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import type { Initiator } from "../core/auth/principal.ts";
import type { ConversationStore } from "./records.ts";

const LEASE_MS = 30 * SECOND;
export const MAX_BYTES = 8 * MiB;
const LOST_TURN = "the host of this turn was lost";
const PAGE = { limit: 200, maxBytes: 2 * MiB };

export type ConversationKey = ConversationName & { readonly workspace: string };

export interface Head extends ConversationKey, Initiator, ConversationView {
  /** Its last turn, which holds it while `status` is running and the lease lasts. */
  readonly turn: string;
  readonly leaseUntil: number;
  readonly stoppedBy?: string | undefined;
}

export interface StoredEntry extends Entry {
  /** The entry as the model is sent it, in the shape of OpenAI's chat API. */
  readonly message?: JsonObject | undefined;
  /** Of an answer: a hash of the model, instructions and tools that it was given under. */
  readonly setup?: string;
  /** The model refused here. What it had written by then is not sent back to it. */
  readonly refused?: boolean;
}

export function statusOf({ status, leaseUntil }: Head): ConversationView["status"] {
  return status === "running" && leaseUntil < Date.now() ? "outcome_unknown" : status;
}

export function isInitiator(head: Head, { startedBy, author }: Initiator): boolean {
  return head.startedBy === startedBy && head.author === author;
}

/** One stored conversation. Any host may read it or ask for a stop; only the turn that holds it adds to it. */
export class Conversation {
  readonly place: ConversationKey;
  readonly #records: ConversationStore;
  readonly #headKey: string;
  readonly #entriesKey: string;
  readonly #turn = randomUUID();
  #count = 0;
  #bytes = 0;
  /** As the last turn left it. */
  #claimed: Head | undefined;

  constructor(records: ConversationStore, { workspace, agent, conversation }: ConversationKey) {
    this.place = { workspace, agent, conversation };
    this.#records = records;
    this.#headKey = `head/${workspace}/${agent}/${conversation}`;
    this.#entriesKey = `entry/${workspace}/${agent}/${conversation}/`;
  }

  head(): Promise<Head | undefined> {
    return this.#records.get(this.#headKey);
  }

  entries(after: number, limit = PAGE.limit): Promise<StoredEntry[]> {
    return this.#records.page({ ...PAGE, limit, prefix: this.#entriesKey, after: this.#keyOf(after) });
  }

  /** Takes it for a new turn. */
  async claim(initiator: Initiator): Promise<void> {
    const { conversation } = this.place;
    await this.#records.update<Head>(this.#headKey, (head) => {
      if (head && !isInitiator(head, initiator))
        throw new PcxError(
          "denied",
          `denied: someone else began the conversation ${conversation}; choose another name`,
        );
      if (head && statusOf(head) === "running")
        throw new PcxError(
          "conflict",
          `the conversation ${conversation} has a turn under way; wait for it, or stop it`,
        );
      this.#claimed = head;
      return { ...this.place, ...initiator, ...this.#lease(), updatedAt: new Date().toISOString() };
    });
  }

  /** Call once, after `claim`. */
  async load(): Promise<StoredEntry[]> {
    const entries: StoredEntry[] = [];
    for await (const [, entry] of this.#records.all<StoredEntry>(this.#entriesKey)) {
      this.#countEntry(entry);
      entries.push(entry);
    }
    return entries;
  }

  /** Keeps why the last turn ended early, which the head no longer says. Call once, after `load`. */
  async noteLastEnding(): Promise<void> {
    const status = this.#claimed && statusOf(this.#claimed);
    if (!this.#claimed || status === "succeeded" || status === "running") return;
    const { error = LOST_TURN, updatedAt } = this.#claimed;
    await this.add({ role: "note", text: error, status }, updatedAt);
  }

  async add(said: Omit<StoredEntry, "number" | "at">, at = new Date().toISOString()): Promise<void> {
    if (this.#bytes > MAX_BYTES)
      throw new PcxError("too_large", `the conversation holds more than ${MAX_BYTES / MiB} MB; begin a new one`);
    const entry = { ...said, number: this.#count + 1, at };
    await this.#records.put(this.#keyOf(entry.number), entry, 0);
    this.#countEntry(entry);
  }

  /** Keeps the lease. Fails once the turn must end. */
  async hold(): Promise<void> {
    await this.#records.update<Head>(this.#headKey, (head) => {
      if (head?.turn !== this.#turn) throw new PcxError("conflict", "another turn has taken the conversation over");
      if (head.stoppedBy) throw new PcxError("cancelled", `${head.stoppedBy} stopped the turn`);
      return head.leaseUntil - Date.now() > LEASE_MS / 2 ? head : { ...head, leaseUntil: Date.now() + LEASE_MS };
    });
  }

  async release(failure?: Failure): Promise<void> {
    const status = !failure ? "succeeded" : failure.code === "cancelled" ? "cancelled" : "failed";
    const ended = { status, error: failure?.detail, updatedAt: new Date().toISOString() } as const;
    await this.#records.update<Head | undefined>(this.#headKey, (head) =>
      head?.turn === this.#turn ? { ...head, ...ended } : head,
    );
  }

  async askToStop(stoppedBy: string): Promise<void> {
    await this.#records.update<Head>(this.#headKey, (head) => {
      if (head && statusOf(head) === "running") return { ...head, stoppedBy };
      throw new PcxError("conflict", `the conversation ${this.place.conversation} has no turn under way`);
    });
  }

  /** It is held meanwhile, so that no turn begins on half of it. */
  async deleteIfUnusedSince(time: number): Promise<void> {
    const head = await this.#records.update<Head | undefined>(this.#headKey, (stored) =>
      stored && statusOf(stored) !== "running" && Date.parse(stored.updatedAt) < time
        ? { ...stored, ...this.#lease() }
        : stored,
    );
    if (head?.turn !== this.#turn) return;
    await this.#records.clear(this.#entriesKey);
    await this.#records.delete(this.#headKey);
  }

  #lease(): Pick<Head, "turn" | "status" | "leaseUntil"> {
    return { turn: this.#turn, status: "running", leaseUntil: Date.now() + LEASE_MS };
  }

  #keyOf(number: number): string {
    return this.#entriesKey + String(number).padStart(10, "0");
  }

  #countEntry(entry: StoredEntry): void {
    this.#count = entry.number;
    this.#bytes += Buffer.byteLength(stringifyJson(entry.message ?? entry.text));
  }
}
