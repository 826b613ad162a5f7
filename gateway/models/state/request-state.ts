import { PcxError } from "../../../proto/failure.ts";
import { type Fields, fieldsOf } from "../wire/json.ts";
import { collectionAt, heldAt, type Place, placesIn } from "./places.ts";
import { isSealed, labelOf, type StoredObject } from "./stamps.ts";

export const MAX_STORED_IDS = 10_000;

const HOLDS_STATE: ReadonlySet<string> = new Set([
  ...["input", "messages", "system", "instructions", "tools", "prompt", "conversation", "container"],
  ...["thread", "diagnostics", "resumption", "fallback_credit_token"],
]);
const NAMES_AN_ID = /(^|_)id$/;

/** Visits each text of a request that may be state or an id. */
function forEachText(request: Fields, visit: (place: Place, key: string, text: string) => void): void {
  for (const place of placesIn(request, (key) => HOLDS_STATE.has(key))) {
    for (const key in place.node) {
      const value = place.node[key];
      if (typeof value === "string") visit(place, key, value);
      else if (Array.isArray(value) && collectionAt(place, key))
        for (const each of value) if (typeof each === "string") visit(place, key, each);
    }
  }
}

/** What a request brings from earlier replies, and what else it names in a provider's account. */
export class RequestState {
  /** The connections that made state which the request needs. */
  readonly makers = new Set<string>();
  /** The connections that signed its thinking blocks, the latest last. */
  readonly thinkers = new Set<string>();
  /** The real id for each that it names. One that pcx did not seal stands for itself. */
  readonly ids = new Map<string, string>();
  /** The stored objects whose ids pcx did not seal, as `files/ID`. */
  readonly unsealed = new Set<string>();
  /** The model that made the latest of its sealed ids. */
  model: string | undefined;
  readonly #open: (id: string) => StoredObject;

  /** Throws if an id does not open. */
  constructor(request: Fields, open: (id: string) => StoredObject) {
    this.#open = open;
    forEachText(request, (place, key, text) => this.#note(place, key, text));
  }

  #note(place: Place, key: string, text: string): void {
    const held = heldAt(place, key);
    if (held) {
      const connection = labelOf(text);
      const makers = held === "thinking" ? this.thinkers : this.makers;
      if (connection === undefined) return;
      makers.delete(connection);
      makers.add(connection);
      return;
    }
    const collection = collectionAt(place, key);
    if ((collection || NAMES_AN_ID.test(key)) && isSealed(text)) this.#noteSealed(place, text);
    else if (collection && text !== "") {
      this.unsealed.add(`${collection}/${text}`);
      this.#noteId(text, text);
    }
  }

  #noteSealed({ under }: Place, text: string): void {
    if (this.ids.has(text)) return;
    const { connection, model, id } = this.#open(text);
    this.#noteId(text, id);
    // It only asks why the cache was missed, which any account can answer.
    if (under === "diagnostics") return;
    this.makers.add(connection);
    this.model = model;
  }

  #noteId(written: string, id: string): void {
    if (this.ids.set(written, id).size > MAX_STORED_IDS) throw tooManyObjects();
  }
}

/** No model call makes these, so a caller does not learn such an id from its own replies. */
const UPLOADED: ReadonlySet<unknown> = new Set(["files", "vector_stores", "conversations", "prompts", "skills"]);

/** The objects that a request names and that were put in the account apart from any model call, as `files/ID`. */
export function uploadsIn(request: Fields): string[] {
  const named = new Set<string>();
  forEachText(request, (place, key, id) => {
    const collection = collectionAt(place, key);
    if (!UPLOADED.has(collection) || id === "") return;
    if (named.add(`${collection}/${id}`).size > MAX_STORED_IDS) throw tooManyObjects();
  });
  return [...named];
}

function tooManyObjects(): PcxError {
  return new PcxError("too_large", `the request names over ${MAX_STORED_IDS} stored objects; shorten the conversation`);
}

function isSignedElsewhere(block: unknown, connection: string): boolean {
  const { type, signature, data } = fieldsOf(block);
  const signer = labelOf(type === "thinking" ? signature : type === "redacted_thinking" && data);
  return signer !== undefined && signer !== connection;
}

/** Anthropic's `messages`, less the thinking blocks that other connections signed, and any message that had no more. */
export function withoutOthersThinking(messages: unknown, connection: string): unknown {
  if (!Array.isArray(messages)) return messages;
  return messages.flatMap((message) => {
    const { content } = fieldsOf(message);
    if (!Array.isArray(content)) return [message];
    const own = content.filter((block) => !isSignedElsewhere(block, connection));
    if (own.length === content.length) return [message];
    return own.length > 0 ? [{ ...message, content: own }] : [];
  });
}
