import { PcxError } from "../failure.ts";
import { Decimal, type JsonNumber, parseJson, stringifyJson } from "../json.ts";
import { MiB } from "../units.ts";

export type Json = null | boolean | JsonNumber | string | readonly Json[] | JsonObject;

export interface JsonObject {
  readonly [key: string]: Json;
}

/** A tool's input or output, as JSON text. Holds 16 MB of bytes in base64. */
export const MAX_MESSAGE_BYTES = 24 * MiB;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Decimal);
}

/** Undefined for any other JSON, and for text that is none. */
export function parseObject(text: string): JsonObject | undefined {
  try {
    const value: unknown = parseJson(text);
    return isObject(value) ? (value as JsonObject) : undefined;
  } catch {
    return undefined;
  }
}

/** `what` names the value in the error, as in "the reply of files.read". */
export function toJsonText(value: unknown, what: string): string {
  const text = stringifyJson(value);
  const bytes = Buffer.byteLength(text);
  if (bytes <= MAX_MESSAGE_BYTES) return text;
  throw new PcxError("too_large", `${what} is ${bytes} bytes, past the limit of ${MAX_MESSAGE_BYTES / MiB} MB`);
}

/** Whether it has lists or objects within each other more than `levels` deep. It looks no deeper than that. */
export function isNestedPast(levels: number, value: unknown): boolean {
  if (!Array.isArray(value) && !isObject(value)) return false;
  if (levels === 0) return true;
  return (Array.isArray(value) ? value : Object.values(value)).some((item) => isNestedPast(levels - 1, item));
}
