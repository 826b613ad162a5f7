/**
 * What pcx writes into a reply, so that any gateway can tell where a later request's state was made. Nothing is stored.
 *
 * The id of something that the provider stores is sealed: only its caller can use it, or learn the real one.
 * What the caller holds whole, such as encrypted reasoning, is its own proof, and only gains the connection's name.
 */
import type { Keyring } from "../../../access/keyring.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { denied, FaultError } from "../../http/fault.ts";
import type { Principal } from "../../policy/principal.ts";

/** In each stamp, so that a body with none is known at a glance. */
export const STAMP = "pcx1_";
/** Keys whose value is the state itself. */
export const HELD_KEYS = [
  ...["encrypted_content", "encrypted_index", "encrypted_stdout", "fallback_credit_token"],
  ...["signature", "data", "token"],
];

/** Clients tell kinds of ids by their first word, such as `resp_`. */
const KIND = /^[a-z]{1,20}_/;
const SEALED_ID = String.raw`(?:[a-z]{1,20}_)?${STAMP}([\w-]{50,2000})`;
const LABEL = String.raw`${STAMP}([\w.-]{1,100})~`;
const IS_SEALED = new RegExp(`^${SEALED_ID}$`);
const IS_LABELLED = new RegExp(`^${LABEL}`);
const STAMPS_IN_JSON = new RegExp(
  String.raw`("(?:${HELD_KEYS.join("|")})"\s*:\s*")${LABEL}|"${SEALED_ID}"(?!\s*:)`,
  "g",
);

export function labelled(connection: string, state: string): string {
  return `${STAMP}${connection}~${state}`;
}

/** The connection that made it. */
export function labelOf(state: unknown): string | undefined {
  return typeof state === "string" ? IS_LABELLED.exec(state)?.[1] : undefined;
}

export function isSealed(id: string): boolean {
  return IS_SEALED.test(id);
}

/** A request as its provider must get it. `ids` has the real id for each sealed one. No key or other byte changes. */
export function withoutStamps(json: Buffer, ids: ReadonlyMap<string, string>): Buffer {
  const plain = json.toString("latin1").replace(STAMPS_IN_JSON, (found, key?: string) => {
    const id = key === undefined ? ids.get(found.slice(1, -1)) : undefined;
    return key ?? (id === undefined ? found : Buffer.from(JSON.stringify(id)).toString("latin1"));
  });
  return Buffer.from(plain, "latin1");
}

export interface StoredObject {
  readonly connection: string;
  readonly model: string;
  readonly id: string;
}

type Owner = Pick<Principal, "workspace" | "caller">;

const bindingOf = ({ workspace, caller }: Owner): string => `model state of ${workspace}/${caller}`;

export class IdSealer {
  readonly #keyring: Keyring;
  readonly #documents: Documents;

  constructor(keyring: Keyring, documents: Documents) {
    this.#keyring = keyring;
    this.#documents = documents;
  }

  seal(owner: Owner, { connection, model, id }: StoredObject): string {
    const sealed = this.#keyring.seal(this.#keyring.inUse(this.#documents), bindingOf(owner), [connection, model, id]);
    return `${KIND.exec(id)?.[0] ?? ""}${STAMP}${sealed.toString("base64url")}`;
  }

  /** Throws `denied` unless it was sealed for this caller. */
  open(owner: Owner, text: string): StoredObject {
    const sealed = Buffer.from(IS_SEALED.exec(text)?.[1] ?? "", "base64url");
    const hasKey = this.#keyring.knowsKeyOf(sealed, this.#documents);
    const [connection, model = "", id = ""] = (hasKey && this.#opened(owner, sealed)) || [];
    if (connection !== undefined) return { connection, model, id };
    const why = `${text.slice(0, 40)}… was not given to caller ${owner.caller}, or the key that sealed it has been retired`;
    throw new FaultError(denied("state", `${why}; send the conversation's content in full, with no ids`));
  }

  #opened(owner: Owner, sealed: Buffer): string[] | undefined {
    try {
      return this.#keyring.open(bindingOf(owner), sealed) as string[];
    } catch {
      return undefined;
    }
  }
}
