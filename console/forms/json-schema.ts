/** Turns the JSON Schema of a tool, a workflow's inputs or a module's settings into fields. The server validates. */
import { messageOf } from "../../proto/failure.ts";
import { isNumberText, parseJson, parseNumber, stringifyJson } from "../../proto/json.ts";
import { isObject } from "../../proto/module/json.ts";
import { type Codec, type Doc, escapeKey, type Field, type InputField } from "./fields.ts";

const MAX_DEPTH = 3;
const SCALAR_TYPES: readonly unknown[] = ["string", "number", "integer", "boolean"];

const JSON_HINTS = {
  object: 'JSON, such as {"name": "value"}.',
  array: 'JSON, such as ["one", "two"].',
  any: "JSON, or plain text.",
};

/** Keeps every digit. A number input also allows `007` and `.5`, which JSON does not. */
const EXACT_NUMBER: Codec = {
  format: (value) => String(value ?? ""),
  parse: (text) => (isNumberText(text) ? parseNumber(text) : Number(text)),
};

/** With `allowText`, text that is not JSON is taken as a string, unless it starts like an object or an array. */
export function parseJsonInput(text: string, allowText: boolean): unknown {
  try {
    return text.trim() === "" ? undefined : parseJson(text);
  } catch (error) {
    if (allowText && !/^\s*[[{]/.test(text)) return text;
    throw new Error(`This is not valid JSON: ${messageOf(error)}`);
  }
}

function selectField(input: InputField, choices: readonly unknown[]): InputField {
  // The prefix keeps the options in order: an object sorts keys that look like integers.
  const format = (choice: unknown): string => `=${choice}`;
  const options = Object.fromEntries(choices.map((choice) => [format(choice), String(choice)]));
  return {
    ...input,
    control: choices.map(format).includes(format(input.default)) ? options : { "": "", ...options },
    codec: { format, parse: (text) => choices.find((choice) => format(choice) === text) },
    verbatim: true,
  };
}

function scalarField(input: InputField, { type, enum: choices, writeOnly }: Doc): InputField {
  if (Array.isArray(choices) && choices.length > 0) return selectField(input, choices);
  if (type === "boolean") return selectField(input, [true, false]);
  const hasDefault = input.default !== undefined && input.default !== null;
  const secret = writeOnly === true ? "secret" : undefined;
  if (type === "string")
    return { ...input, control: secret ?? "prose", verbatim: true, whenEmpty: hasDefault ? "" : undefined };
  const control = secret ?? (type as "integer" | "number");
  return { ...input, control, codec: EXACT_NUMBER, required: input.required || hasDefault };
}

function jsonField(input: InputField, type: unknown): InputField {
  const kind = type === "object" || type === "array" ? type : "any";
  return {
    ...input,
    hint: [input.hint, JSON_HINTS[kind]].filter(Boolean).join(" "),
    control: "json",
    codec: { format: stringifyJson, parse: (text) => parseJsonInput(text, kind === "any") },
    verbatim: true,
    required: input.required || input.default !== undefined,
  };
}

/**
 * A value with no fixed shape, such as a map, a union or a reference, is typed as JSON.
 *
 * The server fills in the default of a key that is left out. So a field that has a default is never left out: when
 * emptied it sends "", [] or {}, and if its type has no empty value it must be filled in.
 */
export function fieldFromSchema(given: unknown, name: string, required = false, depth = 0): Field {
  const schema: Doc = isObject(given) ? given : {};
  const { type, description } = schema;
  const base = {
    path: escapeKey(name),
    label: required ? `${name} (required)` : name,
    hint: typeof description === "string" ? description : undefined,
    default: schema.default,
  };
  if (SCALAR_TYPES.includes(type)) return scalarField({ ...base, required }, schema);
  const isAlwaysSent = required || schema.default !== undefined;

  const properties = isObject(schema.properties) ? Object.entries(schema.properties) : [];
  if (type === "object" && depth < MAX_DEPTH && (properties.length > 0 || schema.additionalProperties === false)) {
    // A nested object may be left out whole, and then its fields are not required.
    const requiredKeys: unknown[] = depth === 0 && Array.isArray(schema.required) ? schema.required : [];
    const fields = properties.map(([key, each]) => fieldFromSchema(each, key, requiredKeys.includes(key), depth + 1));
    return { ...base, fields, whenEmpty: isAlwaysSent ? {} : undefined };
  }

  if (type === "array" && depth < MAX_DEPTH && isObject(schema.items) && !schema.items.enum) {
    const item = fieldFromSchema(schema.items, name, false, depth + 1);
    if ((item as InputField).control !== "json")
      return {
        ...base,
        columns: [{ ...item, path: "item" }],
        addLabel: `Add to ${name}`,
        numbered: true,
        toRows: (items: unknown) => (Array.isArray(items) ? items.map((each) => ({ item: each })) : []),
        fromRows: (rows) => rows.map((row) => row.item),
        whenEmpty: isAlwaysSent ? [] : undefined,
      };
  }
  return jsonField({ ...base, required }, type);
}
