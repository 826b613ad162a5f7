/**
 * JSON whose numbers keep their digits. A number that a double holds is a `number`, a larger integer is a `bigint`, and
 * any other is a `Decimal`. `JSON.stringify` throws on the last two, so code that forgets this module fails loudly.
 */
import { compareNumber, isInteger, isNumber, stringify } from "lossless-json";
import { closingQuote, mayRound, type NeedsDigits } from "./json-scan.ts";

/** Turning digits into a bigint costs more than linear time, so a longer integer stays a `Decimal`. */
export const MAX_BIGINT_DIGITS = 400;

/** A number that a double would round, as it was written. Arithmetic on it uses the nearest double. */
export class Decimal {
  readonly digits: string;

  constructor(digits: string) {
    if (!isNumber(digits)) throw new TypeError(`${JSON.stringify(digits)} is not a JSON number`);
    this.digits = digits;
  }

  toString(): string {
    return this.digits;
  }

  valueOf(): number {
    return Number(this.digits);
  }

  toJSON(): never {
    throw new TypeError(`JSON.stringify would round ${this.digits.slice(0, 100)}; use stringifyJson`);
  }
}

export type JsonNumber = number | bigint | Decimal;

export function isJsonNumber(value: unknown): value is JsonNumber {
  return typeof value === "number" || typeof value === "bigint" || value instanceof Decimal;
}

/** Whether the text is a number in JSON's syntax. */
export const isNumberText: (text: string) => boolean = isNumber;

/** Takes a number in JSON's syntax. */
export function parseNumber(digits: string): JsonNumber {
  const double = Number(digits);
  if (isInteger(digits)) {
    if (Number.isSafeInteger(double)) return double;
    return digits.length <= MAX_BIGINT_DIGITS ? BigInt(digits) : new Decimal(digits);
  }
  const shortest = String(double);
  const isSame = shortest === digits || (Number.isFinite(double) && compareNumber(digits, shortest) === 0);
  return isSame ? double : new Decimal(digits);
}

/** The double for a place that takes nothing else. Undefined for an integer that it would turn into another. */
export function toDouble(value: JsonNumber): number | undefined {
  const double = Number(value);
  if (typeof value !== "bigint") return double;
  return Number.isFinite(double) && (BigInt(double) === value || compareNumbers(double, value) === 0)
    ? double
    : undefined;
}

/** Below zero if `a` is the smaller, by their digits. */
export function compareNumbers(a: JsonNumber, b: JsonNumber): number {
  return compareNumber(String(a), String(b));
}

/** Takes what `JSON.parse` takes, and throws what it throws. */
export function parseJson<T = unknown>(text: string): T {
  return parseKeeping(text, (digits) => typeof parseNumber(digits) !== "number");
}

/** For pcx's own records, in which a double such as 1e18 is written out in full and must come back as a double. */
export function parseRecord<T = unknown>(text: string): T {
  return parseKeeping(text, (digits) => String(Number(digits)) !== digits && typeof parseNumber(digits) !== "number");
}

function parseKeeping<T>(text: string, needsDigits: NeedsDigits): T {
  const rounded = JSON.parse(text);
  if (!mayRound(text, needsDigits)) return rounded;
  // The library's own parser builds strings by the character, at 35 bytes of memory each, so V8 reads the text again.
  const quoted = quoteNumbers(text, needsDigits);
  return quoted === text ? rounded : (restore(rounded, JSON.parse(quoted)) as T);
}

/** Takes valid JSON. */
function quoteNumbers(text: string, needsDigits: NeedsDigits): string {
  const tokens = /"|-?\d[\d.eE+-]*/g;
  let [quoted, copied] = ["", 0];
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    if (match[0] === '"') tokens.lastIndex = closingQuote(text, match.index) + 1;
    else if (needsDigits(match[0])) {
      quoted += `${text.slice(copied, match.index)}"${match[0]}"`;
      copied = tokens.lastIndex;
    }
  }
  return quoted + text.slice(copied);
}

/** The two readings differ only where the first has a rounded number and the second has its digits. */
function restore(rounded: unknown, quoted: unknown): unknown {
  if (typeof rounded === "number" && typeof quoted === "string") return parseNumber(quoted);
  if (typeof rounded !== "object" || rounded === null) return rounded;
  const [members, twins] = [rounded, quoted] as [Record<string, unknown>, Record<string, unknown>];
  for (const key of Object.keys(members)) members[key] = restore(members[key], twins[key]);
  return members;
}

const DECIMALS = [{ test: (value: unknown): boolean => value instanceof Decimal, stringify: String }];

/** Writes what `JSON.stringify` writes, and the digits of each `bigint` and `Decimal`. */
export function stringifyJson(value: unknown, indent?: number): string {
  try {
    return JSON.stringify(value, null, indent);
  } catch {
    return stringify(value, null, indent, DECIMALS) as string;
  }
}
