import type { Documents } from "../proto/config/documents.ts";
import { MINUTE, SECOND } from "../proto/units.ts";

/** A token in steady use is reported this often. */
const PRECISION_MS = 30 * SECOND;
/** Reports are not stored, so they are all given again, for hosts that were down. */
const REPEAT_MS = 10 * MINUTE;
/** Keeps a report well within what a broadcast may hold. */
const TOKENS_A_REPORT = 5000;

export type TokenUses = readonly (readonly [tokenId: string, at: number])[];

/** Tells the hosts which tokens are in use. A request costs it one addition to a set. */
export class TokenUseMeter {
  readonly #documents: Documents;
  readonly #publish: (uses: TokenUses) => void;
  readonly #used = new Set<string | undefined>();
  readonly #reported = new Map<string, number>();
  readonly #timers = [
    setInterval(() => this.#reportNew(), SECOND).unref(),
    setInterval(() => this.#reportAll(), REPEAT_MS).unref(),
  ];

  constructor(documents: Documents, publish: (uses: TokenUses) => void) {
    this.#documents = documents;
    this.#publish = publish;
  }

  note(tokenId: string | undefined): void {
    this.#used.add(tokenId);
  }

  close(): void {
    for (const timer of this.#timers) clearInterval(timer);
    this.#reportNew();
  }

  #reportNew(): void {
    const now = Date.now();
    const uses: [string, number][] = [];
    for (const id of this.#used) {
      if (id === undefined || now - (this.#reported.get(id) ?? 0) < PRECISION_MS || !this.#isStored(id)) continue;
      this.#reported.set(id, now);
      uses.push([id, now]);
    }
    this.#used.clear();
    this.#report(uses);
  }

  #reportAll(): void {
    for (const id of this.#reported.keys()) if (!this.#isStored(id)) this.#reported.delete(id);
    this.#report([...this.#reported]);
  }

  #isStored(tokenId: string): boolean {
    return this.#documents.get("token", tokenId) !== undefined;
  }

  #report(uses: TokenUses): void {
    for (let from = 0; from < uses.length; from += TOKENS_A_REPORT)
      this.#publish(uses.slice(from, from + TOKENS_A_REPORT));
  }
}
