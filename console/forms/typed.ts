import { messageOf } from "../../proto/failure.ts";
import { isNumberText, type JsonNumber, parseJson, parseNumber } from "../../proto/json.ts";

/** Text that only looks like the start of JSON is a mistake, and not a string. */
export function parseTyped(text: string, mayBeText: boolean): unknown {
  try {
    return text.trim() === "" ? undefined : parseJson(text);
  } catch (error) {
    if (mayBeText && !/^\s*[[{]/.test(text)) return text;
    throw new Error(`This is not valid JSON: ${messageOf(error)}`);
  }
}

/** A number field also allows `007` and `.5`, which JSON does not. */
export function numberIn(text: string): JsonNumber {
  return isNumberText(text) ? parseNumber(text) : Number(text);
}
