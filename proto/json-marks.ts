/**
 * Carries a `bigint` or `Decimal` through a library that knows only plain JSON, as a string with a random mark. No
 * input can hold the mark, since it is taken off before anything leaves the process.
 */
import { isJsonNumber, parseJson } from "./json.ts";

export const MARK = `number-${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`;
/** Also within a string that itself holds JSON. */
const MARKED = new RegExp(String.raw`\\?"${MARK}([-+.\deE]+)\\?"`, "g");

const isExact = (value: unknown): boolean => isJsonNumber(value) && typeof value !== "number";

function holdsExact(value: unknown): boolean {
  return isExact(value) || (typeof value === "object" && value !== null && Object.values(value).some(holdsExact));
}

function copyMarked(value: unknown): unknown {
  if (isExact(value)) return `${MARK}${value}`;
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copyMarked);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, copyMarked(item)]));
}

/** The same value if it holds no such number, and otherwise a copy. */
export function markNumbers<T>(value: T): T {
  return holdsExact(value) ? (copyMarked(value) as T) : value;
}

/** For the library to read. Text that is no JSON is left for it to refuse. */
export function markText(json: string): string {
  try {
    const value: unknown = parseJson(json);
    return holdsExact(value) ? JSON.stringify(copyMarked(value)) : json;
  } catch {
    return json;
  }
}

/** Takes what the library wrote. */
export function unmarkText(json: string): string {
  return json.replace(MARKED, "$1");
}
