import type { Keyring } from "../../../access/keyring.ts";
import type { Blobs, Change, Mesh } from "../../../mesh/mesh.ts";
import type { Replica } from "../../../mesh/replica.ts";
import { Documents } from "../../../proto/config/documents.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import { deleteSecrets, storeSecrets } from "./secrets.ts";
import { Transaction } from "./transaction.ts";

export const MAX_WAITING_CHANGES = 1000;
export const MAX_ATTEMPTS = 50;

export interface ChangeNote {
  readonly author: string;
  readonly reason: string;
}

/** Refuses the changes by throwing. */
type BeforeCommit = (changes: readonly Change[]) => Promise<void>;

/** Makes changes to the configuration: each is one commit, whole or not at all. */
export class Store {
  readonly documents: Documents;
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly blobs: Blobs;
  readonly #mesh: Mesh;
  readonly #beforeCommit: BeforeCommit | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  constructor(mesh: Mesh, replica: Replica, keyring: Keyring, beforeCommit?: BeforeCommit) {
    this.documents = new Documents(replica);
    this.replica = replica;
    this.keyring = keyring;
    this.#mesh = mesh;
    this.#beforeCommit = beforeCommit;
    this.blobs = mesh.blobs;
  }

  /**
   * Resolves once the commit is on disk and in force here. If another host commits first, `edit` runs again on the
   * configuration as it then stands, and so is the one that finds a conflict.
   */
  change<T>(attribution: ChangeNote, edit: (transaction: Transaction) => T): Promise<T> {
    if (this.#waiting >= MAX_WAITING_CHANGES) {
      throw new PcxError("overloaded", `${MAX_WAITING_CHANGES} changes are waiting on this host; send this one again`);
    }
    this.#waiting++;
    const outcome = this.#last.then(() => this.#commit(attribution, edit)).finally(() => this.#waiting--);
    this.#last = outcome.catch(() => {});
    return outcome;
  }

  /** Runs `edit` and commits nothing. */
  async preview<T>(edit: (transaction: Transaction) => T): Promise<T> {
    await this.replica.catchUp();
    return edit(new Transaction(this.replica, this.keyring));
  }

  async #commit<T>(attribution: ChangeNote, edit: (transaction: Transaction) => T): Promise<T> {
    for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
      await this.replica.catchUp();
      const head = this.replica.sequence;
      const transaction = new Transaction(this.replica, this.keyring);
      const result = edit(transaction);
      const changes = transaction.changes();
      if (changes.length === 0) return result;
      if (head === 0 && (await this.#mesh.config.loadSnapshot())) {
        throw new PcxError("unavailable", "the store is only partly restored; let `pcx restore` end, or run it again");
      }

      await this.#beforeCommit?.(changes);
      await storeSecrets(this.#mesh, transaction.sealed);
      try {
        await this.#mesh.config.append({ ...attribution, at: Date.now(), changes }, head);
      } catch (error) {
        if (!hasCode(error, "conflict")) throw error;
        await deleteSecrets(this.#mesh, [...transaction.sealed.keys()]);
        continue;
      }
      // The change is made, whatever happens now: the replica polls, and a sweep deletes what is left.
      await Promise.allSettled([this.replica.catchUp(), deleteSecrets(this.#mesh, replacedSecrets(changes))]);
      return result;
    }
    throw new PcxError(
      "overloaded",
      `other hosts committed first ${MAX_ATTEMPTS} times, and nothing was changed; send it again`,
    );
  }
}

function replacedSecrets(changes: readonly Change[]): string[] {
  return changes.flatMap(({ before, after }) => before?.secrets?.filter((id) => !after?.secrets?.includes(id)) ?? []);
}
