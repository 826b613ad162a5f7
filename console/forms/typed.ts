import { messageOf } from "../../proto/failure.ts";
import { parseJson } from "../../proto/json.ts";

/** Text that only looks like the start of JSON is a mistake, and not a string. */
export function parseTyped(text: string, mayBeText: boolean): unknown {
  try {
    return text.trim() === "" ? undefined : parseJson(text);
  } catch (error) {
    if (mayBeText && !/^\s*[[{]/.test(text)) return text;
    throw new Error(`This is not valid JSON: ${messageOf(error)}`);
  }
}
