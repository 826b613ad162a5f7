import { isDeepStrictEqual } from "node:util";
import type { Keyring } from "../../../access/keyring.ts";
import type { Change, ConfigEntry } from "../../../mesh/mesh.ts";
import type { Replica } from "../../../mesh/replica.ts";
import { type DocumentKind, Documents, type DocumentsByKind, documentKey } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { parseRecord, stringifyJson } from "../../../proto/json.ts";
import { newSecretId } from "./secrets.ts";

/** The changes of one commit, as they are worked out. `documents` shows how things stood before them. */
export class Transaction {
  readonly documents: Documents;
  readonly replica: Replica;
  readonly keyring: Keyring;
  /** By id. They are stored before the commit that names them. */
  readonly sealed = new Map<string, Uint8Array>();
  readonly #after = new Map<string, ConfigEntry | null>();

  constructor(replica: Replica, keyring: Keyring) {
    this.documents = new Documents(replica);
    this.replica = replica;
    this.keyring = keyring;
  }

  put<K extends DocumentKind>(kind: K, name: readonly string[], document: DocumentsByKind[K], secret?: string): void {
    const key = documentKey(kind, ...name);
    const json = stringifyJson(document);
    const stored = this.replica.get(key)?.value;
    // As it will be read back, so that an unchanged document compares equal; the very same one does so at once.
    const value: unknown = json === stringifyJson(stored) ? stored : parseRecord(json);
    this.#after.set(key, secret === undefined ? { value } : { value, secrets: [secret] });
  }

  remove(kind: DocumentKind, ...name: string[]): void {
    this.#after.set(documentKey(kind, ...name), null);
  }

  removes(kind: DocumentKind, ...name: string[]): boolean {
    return this.#after.get(documentKey(kind, ...name)) === null;
  }

  /** Returns the id by which a document names the secret. */
  seal(binding: string, secret: unknown, keyId = this.keyring.inUse(this.documents)): string {
    const id = newSecretId();
    this.sealed.set(id, this.keyring.seal(keyId, binding, secret));
    this.put("secrets-key", [], { id: keyId });
    return id;
  }

  /** An unchanged secret keeps its id, so that applying the same file again changes nothing. */
  sealUnlessSame(binding: string, secret: unknown, storedId: string | undefined): string {
    const sealed = storedId === undefined ? undefined : this.replica.secret(storedId);
    try {
      if (sealed && isDeepStrictEqual(this.keyring.open(binding, sealed), secret)) return storedId as string;
    } catch {
      // Sealed for another origin, or damaged. Sealing it again fixes both.
    }
    return this.seal(binding, secret);
  }

  changes(): Change[] {
    return [...this.#after]
      .map(([key, after]) => ({ key, before: this.replica.get(key) ?? null, after }))
      .filter(({ before, after }) => !isSame(before, after));
  }
}

function isSame(one: ConfigEntry | null, other: ConfigEntry | null): boolean {
  return one?.secrets?.join() === other?.secrets?.join() && isDeepStrictEqual(one?.value, other?.value);
}

/** What the file declares, only the file changes or removes. */
export function ownedByFile(what: string): PcxError {
  return new PcxError("conflict", `${what} belongs to pcx.yaml; change it there, and apply it`);
}
