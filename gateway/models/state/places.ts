/** Where the Messages and Responses APIs keep state, in requests and in replies. */
import { isObject } from "../../../proto/module/json.ts";
import type { Fields } from "../wire/json.ts";
import { HELD_KEYS } from "./stamps.ts";

/** An object, and the key that it is found under, directly or in a list. That is empty for the whole. */
export interface Place {
  readonly node: Fields;
  readonly under: string;
}

/** What these hold is the caller's own, and means nothing to a provider whatever its keys. */
const CALLERS_OWN: ReadonlySet<string> = new Set([
  ...["input", "arguments", "parameters", "input_schema", "output_schema", "input_examples"],
  ...["metadata", "headers", "filters", "logprobs"],
]);

/** A stored prompt's variable may have any name, and may be a file. */
function isCallersOwn(under: string, key: string): boolean {
  return CALLERS_OWN.has(key) && under !== "variables";
}

/** Every object in `root`. `enters` chooses among its own keys. */
export function placesIn(root: Fields, enters: (key: string) => boolean): Place[] {
  const places: Place[] = [{ node: root, under: "" }];
  // The list grows as it is read, so no depth of nesting can overflow the stack.
  for (const { node, under } of places) {
    for (const key in node) {
      const value = node[key];
      if (typeof value !== "object" || (under === "" || under === "response" ? !enters(key) : isCallersOwn(under, key)))
        continue;
      for (const child of Array.isArray(value) ? value : [value])
        if (isObject(child)) places.push({ node: child, under: key });
    }
  }
  return places;
}

const HELD: ReadonlySet<string> = new Set(HELD_KEYS);

/** Whether a key holds state whole. A conversation can go on without its thinking, and not without the rest. */
export function heldAt({ node: { type }, under }: Place, key: string): "thinking" | "needed" | undefined {
  if (!HELD.has(key)) return undefined;
  if (key === "signature") return type === "thinking" || type === "signature_delta" ? "thinking" : undefined;
  if (key === "data") return type === "redacted_thinking" ? "thinking" : undefined;
  return key !== "token" || under === "resumption" || under === "fallback_credit_token" ? "needed" : undefined;
}

const COLLECTIONS_BY_KEY: ReadonlyMap<string, string> = new Map([
  ["previous_response_id", "responses"],
  ["conversation", "conversations"],
  ["file_id", "files"],
  ["file_ids", "files"],
  ["vector_store_ids", "vector_stores"],
  ["container", "containers"],
  ["container_id", "containers"],
]);

/** OpenAI fetches an input item that comes without its content. */
function isFetched({ type, role, ...rest }: Fields): boolean {
  if (type === "reasoning" || type === "compaction") return !rest.encrypted_content;
  if (type === "item_reference" || (!type && !role)) return true;
  return Object.entries(rest).every(([key, value]) => key === "id" || key === "status" || value === null);
}

/** The provider's collection of stored objects, such as `files`, in which the id at a key is looked up. */
export function collectionAt({ node, under }: Place, key: string): string | undefined {
  if (key === "id" && under === "prompt") return "prompts";
  if (key === "id") return under === "input" && isFetched(node) ? "responses" : COLLECTIONS_BY_KEY.get(under);
  if (key === "previous_message_id") return under === "thread" ? "messages" : undefined;
  if (key === "skill_id") return node.type === "anthropic" ? undefined : "skills";
  return COLLECTIONS_BY_KEY.get(key);
}
