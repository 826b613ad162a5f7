import { hash, randomBytes } from "node:crypto";
import { unlessRaced } from "../../mesh/compare-and-set.ts";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { State, Versioned } from "../../mesh/mesh.ts";
import { everyPage } from "../../mesh/state-pages.ts";
import { concurrently } from "../core/store/concurrently.ts";

const BUCKET = "sessions";
const SWEEP_PAGE = 1000;
/** A ticket is a tag for its subject, followed by 256 random bits. */
const TICKET = /^([\da-f]{16})[\da-f]{64}$/;

/** For each person and kind of ticket. Issuing one more deletes the oldest. */
export const MAX_TICKETS_EACH = 20;

/** Who a session or a link stands for. */
export interface SessionSubject {
  /** As the audit log has it. */
  readonly name: string;
  /** One for each workspace of theirs. The owner's token is not stored, so the owner has null. */
  readonly tokenIds: readonly string[] | null;
}

export interface Ticket extends SessionSubject {
  readonly expiresAt: number;
}

/** Secrets that stand for a person for a time. Every host knows them, and the mesh holds only their hashes. */
export class Tickets<Held extends Pick<Ticket, "name" | "expiresAt"> = Ticket> {
  readonly #state: State;
  readonly #kind: string;

  constructor(state: State, kind: "session" | "link" | "login") {
    this.#state = state;
    this.#kind = kind;
  }

  async issue(ticket: Held): Promise<string> {
    const secret = tagOf(ticket.name) + randomBytes(32).toString("hex");
    await this.#state.put(BUCKET, this.#keyOf(secret) as string, encodeJson(ticket));
    const held = await this.#state.list(BUCKET, { prefix: this.#prefixOf(ticket.name), limit: SWEEP_PAGE });
    await this.#delete(held.sort((a, b) => b.revision - a.revision).slice(MAX_TICKETS_EACH));
    return secret;
  }

  async read(secret: string): Promise<Held | undefined> {
    return unexpired(await this.#find(secret));
  }

  /** Uses the ticket up. If several requests race, on any hosts, only one gets it. */
  async take(secret: string): Promise<Held | undefined> {
    const stored = await this.#find(secret);
    const isOurs = stored && (await unlessRaced(this.#state.delete(BUCKET, stored.key, stored.revision)));
    return isOurs ? unexpired(stored) : undefined;
  }

  endAllOf(name: string): Promise<void> {
    return this.#state.clear(BUCKET, this.#prefixOf(name));
  }

  async sweep(): Promise<void> {
    for await (const page of everyPage(this.#state, BUCKET, { prefix: `${this.#kind}/`, limit: SWEEP_PAGE }))
      await this.#delete(page.filter((stored) => !unexpired(stored)));
  }

  async #find(secret: string): Promise<Versioned | undefined> {
    const key = this.#keyOf(secret);
    return key === undefined ? undefined : this.#state.get(BUCKET, key);
  }

  async #delete(stored: readonly Versioned[]): Promise<void> {
    await concurrently(stored, ({ key }) => this.#state.delete(BUCKET, key));
  }

  #prefixOf(name: string): string {
    return `${this.#kind}/${tagOf(name)}/`;
  }

  #keyOf(secret: string): string | undefined {
    const tag = TICKET.exec(secret)?.[1];
    return tag && `${this.#kind}/${tag}/${hash("sha256", secret)}`;
  }
}

function tagOf(name: string): string {
  return hash("sha256", name).slice(0, 16);
}

function unexpired<Held extends Pick<Ticket, "expiresAt">>(stored: Versioned | undefined): Held | undefined {
  const ticket = stored && decodeJson<Held>(stored.value);
  return ticket && ticket.expiresAt > Date.now() ? ticket : undefined;
}
