import type { Fields } from "../wire/json.ts";
import { heldAt, type Place, placesIn } from "./places.ts";
import { labelled } from "./stamps.ts";

/** A response repeats these from its request. */
const REPEATED: ReadonlySet<string> = new Set([
  ...["tools", "tool_choice", "instructions", "prompt", "conversation", "metadata", "text"],
  ...["usage", "logprobs", "arguments"],
]);

export interface StampTerms {
  readonly api: "messages" | "responses";
  readonly connection: string;
  /** The provider keeps this reply, so a later request can name it. */
  readonly isStored: boolean;
  /** State that the caller holds gains the connection's name. */
  readonly labels: boolean;
  /** The ids in the request: the real one for each, as it was written. */
  readonly ids: ReadonlyMap<string, string>;
  seal(id: string): string;
}

/** Stamps the state in one reply, or in each event of one stream. */
export class ReplyStamper {
  readonly #terms: StampTerms;
  /** An id is sealed once, so that the events of one item still agree. */
  readonly #shown: Map<string, string>;

  constructor(terms: StampTerms) {
    this.#terms = terms;
    this.#shown = new Map(Array.from(terms.ids, ([written, id]) => [id, written]));
  }

  /** Changes `reply` in place. False if it has no state. */
  stamp(reply: Fields): boolean {
    let isChanged = false;
    for (const place of placesIn(reply, (key) => !REPEATED.has(key))) {
      for (const key in place.node) {
        const text = place.node[key];
        const stamped = typeof text === "string" && text !== "" ? this.#stamped(place, key, text) : text;
        if (stamped === text) continue;
        place.node[key] = stamped;
        isChanged = true;
      }
    }
    return isChanged;
  }

  #stamped(place: Place, key: string, text: string): string {
    const { connection, labels, seal } = this.#terms;
    if (heldAt(place, key)) return labels ? labelled(connection, text) : text;
    if (key !== "id" && !key.endsWith("_id")) return text;
    if (!this.#shown.has(text) && this.#namesStored(place, key)) this.#shown.set(text, seal(text));
    return this.#shown.get(text) ?? text;
  }

  #namesStored({ node: { type }, under }: Place, key: string): boolean {
    const { api, isStored } = this.#terms;
    if (key === "file_id" || key === "container_id" || (key === "id" && under === "container")) return true;
    if (api === "messages") return isStored && key === "id" && type === "message";
    // Reasoning may come back with nothing but its id, which must then be known for the caller's own.
    return key === "id" ? isStored || type === "reasoning" : key === "item_id" && isStored;
  }
}
