import { closest, distance } from "fastest-levenshtein";
import type { z } from "zod";
import { PcxError } from "./failure.ts";
import { isJsonNumber } from "./json.ts";

const MAX_ERRORS_SHOWN = 20;

export type Path = readonly PropertyKey[];

/** What is wrong with one value of an input. The message never quotes a value that could be a secret. */
export interface ValidationError {
  readonly path: Path;
  readonly message: string;
}

const TYPE_WORDS: Readonly<Record<string, string>> = {
  string: "text",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  object: "a mapping of keys to values",
  record: "a mapping of names to values",
};

export function suggestion(word: string, known: readonly string[]): string | undefined {
  const lowered = known.map((name) => name.toLowerCase());
  const best = closest(word.toLowerCase(), lowered);
  const near = best !== undefined && distance(word.toLowerCase(), best) <= Math.max(2, word.length / 3);
  return near ? known[lowered.indexOf(best)] : undefined;
}

const UNIT_BY_TYPE: Record<string, string> = { string: "character", array: "item" };

function boundInWords(
  { origin, inclusive }: { origin: string; inclusive?: boolean },
  side: "least" | "most",
  bound: number,
): string {
  const unit = UNIT_BY_TYPE[origin];
  if (!unit) return `must be ${inclusive ? `at ${side}` : { least: "above", most: "below" }[side]} ${bound}`;
  if (side === "least" && bound === 1) return "is empty";
  return `must have at ${side} ${bound} ${unit}${bound === 1 ? "" : "s"}`;
}

function plainWords(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === "unrecognized_keys") {
    // Only here is the schema at hand. `errorsIn` turns its keys into a suggestion.
    return Object.keys((issue.inst as z.ZodObject).shape).join(", ");
  }
  if (issue.code === "invalid_value") return `must be one of: ${issue.values.join(", ")}`;
  if (issue.code === "invalid_union" && Array.isArray(issue.options))
    return `must be one of: ${issue.options.join(", ")}`;
  if (issue.code === "too_small") return boundInWords(issue, "least", Number(issue.minimum));
  if (issue.code === "too_big") return boundInWords(issue, "most", Number(issue.maximum));
  if (issue.code !== "invalid_type") return undefined;
  const wanted = TYPE_WORDS[issue.expected] ?? issue.expected;
  if (issue.input === undefined) return `is missing; give ${wanted}`;
  if (issue.input === null) return `is empty; give ${wanted}, or remove it`;
  const isNumber = isJsonNumber(issue.input);
  if (issue.expected === "string" && (isNumber || typeof issue.input !== "object"))
    return "must be text; put it in quotes";
  if (issue.expected === "number" && isNumber && typeof issue.input !== "number")
    return "has too many digits for this field";
  return issue.expected === "array" ? "must be a list, such as [a, b]" : `must be ${wanted}`;
}

function errorsIn(issue: z.core.$ZodIssue, above: Path): ValidationError[] {
  const path = [...above, ...issue.path];
  if (issue.code === "unrecognized_keys") {
    return issue.keys.map((key) => {
      const meant = suggestion(key, issue.message.split(", "));
      const advice = meant ? `did you mean ${meant}?` : `the keys here are ${issue.message}`;
      return { path: [...path, key], message: `is not a known key; ${advice}` };
    });
  }
  if (issue.code === "invalid_key") return issue.issues.flatMap((inner) => errorsIn(inner, path));
  if (issue.code === "invalid_union" && issue.errors.length > 0) {
    // The writer meant the form whose type they got right, and that knows the most of their keys.
    const isWrongType = ({ code, path }: z.core.$ZodIssue): boolean => code === "invalid_type" && path.length === 0;
    const unknownKeys = (form: z.core.$ZodIssue[]): number =>
      form.flatMap((inner) => (inner.code === "unrecognized_keys" && inner.path.length === 0 ? inner.keys : [])).length;
    const fitting = issue.errors.filter((form) => !form.some(isWrongType));
    const meant = fitting.sort((one, other) => unknownKeys(one) - unknownKeys(other))[0] ?? issue.errors[0] ?? [];
    return meant.flatMap((inner) => errorsIn(inner, path));
  }
  return [{ path, message: issue.message }];
}

export type ValidationResult<T> =
  { readonly value: T; readonly errors?: never } | { readonly errors: ValidationError[] };

/** zod adds `async` to a copy of this, which costs ten times as much when the key is new. */
const IN_PLAIN_WORDS = { error: plainWords, async: false };

export function check<T>(schema: z.ZodType<T>, input: unknown): ValidationResult<T> {
  const result = schema.safeParse(input, IN_PLAIN_WORDS);
  return result.success
    ? { value: result.data }
    : { errors: result.error.issues.flatMap((issue) => errorsIn(issue, [])) };
}

/** `connections.github.allow[1]: …` */
export function describeValidationError({ path, message }: ValidationError): string {
  const place = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`)).join("");
  return place ? `${place.replace(/^\./, "")}: ${message}` : message;
}

export function refusalOf(lines: readonly string[]): PcxError {
  const untold = lines.length - MAX_ERRORS_SHOWN;
  return new PcxError(
    "invalid",
    [...lines.slice(0, MAX_ERRORS_SHOWN), ...(untold > 0 ? [`and ${untold} more`] : [])].join("\n"),
  );
}

/** Throws `invalid`, naming each field that is wrong. */
export function parse<T>(schema: z.ZodType<T>, input: unknown): T {
  const checked = check(schema, input);
  if (checked.errors) throw refusalOf(checked.errors.map(describeValidationError));
  return checked.value;
}
