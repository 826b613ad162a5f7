/**
 * From an OpenAPI schema to the plain JSON Schema that models, MCP clients and workflows all read. It has no
 * references, and never refuses a value that the original allows.
 */
import { stringifyJson } from "../../../proto/json.ts";
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import type { Description } from "./description.ts";

export const MAX_SCHEMA_NODES = 1000;
const MAX_DEPTH = 10;
const TYPES = ["string", "number", "integer", "boolean", "array", "object", "null"];
const BOUNDS = ["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];
/** These are told in words. The API checks them itself, and a vendor's regular expression could stall the host. */
const HINTS = { format: "Format", pattern: "Pattern", default: "Default" };

/** The schema of a reply has only names and types, since real replies often stray from the rest. */
export type Direction = "request" | "reply";
type Source = Record<string, unknown>;

class TooLarge extends Error {}

/** A schema that is too large loses its deepest levels, where any value is then allowed. */
export function plainSchemaOf(description: Description, schema: unknown, direction: Direction): JsonObject {
  for (let depth = MAX_DEPTH; depth > 0; depth--) {
    try {
      return new Converter(description, direction).convert(schema, depth, []);
    } catch (error) {
      if (!(error instanceof TooLarge)) throw error;
    }
  }
  return {};
}

class Converter {
  readonly #description: Description;
  readonly #isRequest: boolean;
  #nodes = 0;

  constructor(description: Description, direction: Direction) {
    this.#description = description;
    this.#isRequest = direction === "request";
  }

  /** `above` holds the references that led here, so that a schema which contains itself ends. */
  convert(written: unknown, depth: number, above: readonly unknown[]): JsonObject {
    const trail = [...above];
    const source = this.#flatten(written, trail);
    const types = typesOf(source);
    const choices = this.#isRequest ? choicesOf(source, types) : undefined;
    return definedIn({
      type: types.length > 1 ? types : types[0],
      enum: choices,
      ...(this.#isRequest && { description: wordsOf(source), ...boundsOf(source) }),
      ...(depth > 1 && this.#partsOf(source, types, (inner) => this.convert(inner, depth - 1, trail))),
    });
  }

  #partsOf(source: Source, types: readonly string[], convert: (inner: unknown) => JsonObject): Source {
    const { properties, required, additionalProperties: others, items, oneOf, anyOf = oneOf } = source;
    const hidden = this.#isRequest ? "readOnly" : "writeOnly";
    const fields = Object.entries(isObject(properties) ? properties : {}).filter(
      ([, field]) => (this.#description.resolve(field) as Source | null)?.[hidden] !== true,
    );
    const parts = {
      items: types.includes("array") ? convert(source.prefixItems ? {} : items) : undefined,
      properties: isObject(properties)
        ? Object.fromEntries(fields.map(([name, field]) => [name, convert(field)]))
        : undefined,
    };
    if (!this.#isRequest) return parts;
    const mayBeNull = source.nullable === true ? [{ type: "null" }] : [];
    const needed = fields.flatMap(([name]) => (Array.isArray(required) && required.includes(name) ? name : []));
    const hasOtherFields = anyOf !== undefined || source.patternProperties !== undefined;
    const openness = typeof others === "boolean" ? others : undefined;
    return {
      ...parts,
      required: needed.length > 0 ? needed : undefined,
      additionalProperties: hasOtherFields ? undefined : isObject(others) ? convert(others) : openness,
      // Vendors often write oneOf for forms that overlap.
      anyOf:
        Array.isArray(anyOf) && anyOf.length > 0 && !properties ? [...anyOf.map(convert), ...mayBeNull] : undefined,
    };
  }

  /** Follows its reference, and merges the parts of its `allOf` into it. */
  #flatten(written: unknown, trail: unknown[]): Source {
    if (++this.#nodes > MAX_SCHEMA_NODES) throw new TooLarge();
    if (!isObject(written) || trail.includes(written.$ref)) return {};
    if (written.$ref !== undefined) trail.push(written.$ref);
    const resolved = this.#description.resolve(written);
    if (!isObject(resolved)) return {};
    const { allOf, ...own } = resolved;
    if (!Array.isArray(allOf)) return own;
    const parts = [...allOf.map((part) => this.#flatten(part, trail)), own];
    const fields = parts.flatMap(({ properties }) => (isObject(properties) ? Object.entries(properties) : []));
    return Object.assign({}, ...parts, {
      properties: fields.length > 0 ? Object.fromEntries(fields) : undefined,
      required: parts.flatMap(({ required }) => required ?? []),
    });
  }
}

function typesOf({ type, nullable, properties, items }: Source): string[] {
  const implied = properties ? "object" : items ? "array" : [];
  const types = [type ?? implied].flat().map((each) => each ?? "null") as string[];
  if (types.length === 0 || !types.every((each) => TYPES.includes(each))) return [];
  return [...new Set(nullable === true ? [...types, "null"] : types)];
}

function choicesOf(source: Source, types: readonly string[]): Json[] | undefined {
  const listed = "const" in source ? [source.const] : source.enum;
  if (!Array.isArray(listed) || listed.length === 0 || listed.some(isComposite)) return undefined;
  // YAML reads a bare 1 or true as a number or a truth value, even where the type says text.
  const choices = types[0] === "string" ? listed.map((choice) => (choice === null ? null : String(choice))) : listed;
  return [...new Set(source.nullable === true ? [...choices, null] : choices)];
}

function isComposite(value: unknown): boolean {
  return value instanceof Object || typeof value === "bigint";
}

/** A bound past the exact range of a double only restates the type, as for int64. */
function boundsOf(source: Source): Source {
  const isExact = (bound: unknown): boolean => typeof bound === "number" && Math.abs(bound) < Number.MAX_SAFE_INTEGER;
  return Object.fromEntries(BOUNDS.filter((key) => isExact(source[key])).map((key) => [key, source[key]]));
}

function wordsOf(source: Source): string | undefined {
  const hints = Object.entries(HINTS).flatMap(([key, label]) => {
    const value = source[key];
    return value === undefined ? [] : `${label}: ${typeof value === "string" ? value : stringifyJson(value)}.`;
  });
  return (
    [typeof source.description === "string" ? source.description.trim() : "", ...hints].join(" ").trim() || undefined
  );
}

function definedIn(schema: Source): JsonObject {
  return Object.fromEntries(Object.entries(schema).filter(([, value]) => value !== undefined)) as JsonObject;
}
