/** Types, as the part of JSON Schema that tools and workflows use. */
import { isJsonNumber, stringifyJson } from "../../../proto/json.ts";
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import {
  describeValidationError,
  type Path,
  refusalOf,
  suggestion,
  type ValidationError,
} from "../../../proto/validation.ts";
import type { WorkflowFile } from "../../../proto/workflow/format.ts";
import type { Reference } from "./expression.ts";
import { loneExpression, type Template } from "./template.ts";

export interface Shape {
  readonly type?: string | undefined;
  readonly isNullable?: boolean;
  readonly enum?: readonly Json[] | undefined;
  readonly items?: Shape;
  readonly properties?: Readonly<Record<string, Shape>>;
  readonly required?: readonly string[];
  readonly additionalProperties?: boolean | Shape;
}

/** In one message. It is room for all of CEL's functions. */
const MAX_NAMES_LISTED = 60;

export const ANY: Shape = {};
export const TEXT: Shape = { type: "string" };
export const BOOLEAN: Shape = { type: "boolean" };

const WORDS: Readonly<Record<string, string>> = {
  string: "text",
  number: "a number",
  integer: "a whole number",
  boolean: "true or false",
  array: "a list",
  object: "a mapping",
};

/** Of a tool's schema, where `type` may be a list. With `null` left aside, a list of several says nothing here. */
export function shapeOfSchema({ type, items, properties, additionalProperties: others, ...rest }: JsonObject): Shape {
  const inner = (schema: unknown): Shape => (isObject(schema) ? shapeOfSchema(schema as JsonObject) : ANY);
  const types = [type ?? []].flat().filter((each) => each !== "null");
  const fields = isObject(properties) ? Object.entries(properties) : undefined;
  return {
    ...rest,
    type: types.length === 1 ? (types[0] as string) : undefined,
    isNullable: Array.isArray(type) && type.includes("null"),
    items: inner(items),
    properties: fields && Object.fromEntries(fields.map(([name, field]) => [name, inner(field)])),
    additionalProperties: others === false ? false : inner(others),
  };
}

export function closed(properties: Readonly<Record<string, Shape>>, required?: readonly string[]): Shape {
  return { type: "object", properties, required, additionalProperties: false };
}

function declared({ type }: { type?: string | undefined }): Shape {
  return type === "any" ? ANY : { type };
}

export function inputShape({ inputs = {} }: WorkflowFile): Shape {
  const entries = Object.entries(inputs);
  return closed(
    Object.fromEntries(
      entries.map(([name, { required: _, type, ...rest }]) => [name, { ...rest, ...declared({ type }) }]),
    ),
    entries.filter(([, input]) => input.required !== false && input.default === undefined).map(([name]) => name),
  );
}

export function outputShape({ outputs = {} }: WorkflowFile): Shape {
  return closed(Object.fromEntries(Object.entries(outputs).map(([name, output]) => [name, declared(output)])));
}

/** Checked, and with their defaults. */
export function inputsFor(file: WorkflowFile, given: JsonObject): JsonObject {
  requireFit(given, inputShape(file), ["inputs"]);
  const givenAs = (name: string): Json | undefined => (Object.hasOwn(given, name) ? given[name] : undefined);
  return Object.fromEntries(
    Object.entries(file.inputs ?? {}).map(([name, input]) => [name, givenAs(name) ?? input.default ?? null]),
  );
}

export function requireFit(value: Json, shape: Shape, path: Path): void {
  const errors = misfits({ kind: "constant", value }, shape, path);
  if (errors.length > 0) throw refusalOf(errors.map(describeValidationError));
}

export function adviceAmong(word: string, known: readonly string[], what: string): string {
  const meant = suggestion(word, known);
  if (meant) return `did you mean ${meant}?`;
  if (known.length === 0) return `there are no ${what}`;
  const more = known.length > MAX_NAMES_LISTED ? `, and ${known.length - MAX_NAMES_LISTED} more` : "";
  return `the ${what} are ${known.slice(0, MAX_NAMES_LISTED).join(", ")}${more}`;
}

/** Undefined if the shape has no such field. */
export function fieldOf(
  { type, properties = {}, additionalProperties = true }: Shape,
  name: string,
): Shape | undefined {
  if (Object.hasOwn(properties, name)) return properties[name];
  if (additionalProperties === false || (type !== undefined && type !== "object")) return undefined;
  return additionalProperties === true ? ANY : additionalProperties;
}

/** Where a template cannot be of this shape. An expression is judged only if it is a reference. Null is "left out". */
export function misfits(
  template: Template,
  shape: Shape,
  path: Path,
  shapeOf: (reference: Reference) => Shape = () => ANY,
): ValidationError[] {
  const constant = template.kind === "constant" ? template.value : undefined;
  if (constant === null || shape.type === undefined) return [];
  const lone = loneExpression(template);
  const type = lone ? lone.onlyReference && shapeOf(lone.onlyReference).type : typeOf(template);
  if (type !== undefined && type !== shape.type && !(type === "integer" && shape.type === "number")) {
    // A number that comes from elsewhere may well be whole.
    if (lone && type === "number" && shape.type === "integer") return [];
    const advice = shape.type === "string" && !lone && type !== "object" ? "; put it in quotes" : "";
    return [{ path, message: `must be ${WORDS[shape.type]}, and ${lone?.text ?? "this"} is ${WORDS[type]}${advice}` }];
  }
  if (
    constant !== undefined &&
    shape.enum &&
    !shape.enum.some((choice) => stringifyJson(choice) === stringifyJson(constant))
  )
    return [{ path, message: `must be one of: ${shape.enum.join(", ")}` }];
  if (template.kind === "list")
    return template.items.flatMap((item, at) => misfits(item, shape.items ?? ANY, [...path, at], shapeOf));

  const entries = type === "object" ? entriesOf(template) : undefined;
  if (!entries) return [];
  const wrong = [...entries].flatMap(([name, item]) => {
    const field = fieldOf(shape, name);
    if (field) return misfits(item, field, [...path, name], shapeOf);
    const advice = adviceAmong(name, Object.keys(shape.properties ?? {}), "fields");
    return { path: [...path, name], message: `is not a known field; ${advice}` };
  });
  const isMissing = (name: string): boolean => {
    const given = entries.get(name);
    const isNull = given?.kind === "constant" && given.value === null;
    const { type, isNullable } = fieldOf(shape, name) ?? ANY;
    return !given || (isNull && type !== undefined && !isNullable);
  };
  const missing = (shape.required ?? []).filter(isMissing);
  return [...wrong, ...missing.map((name) => ({ path: [...path, name], message: "is required, and missing" }))];
}

function entriesOf(template: Template): ReadonlyMap<string, Template> | undefined {
  if (template.kind !== "constant") return template.kind === "map" ? template.entries : undefined;
  return new Map(
    Object.entries(template.value as JsonObject).map(([name, value]) => [name, { kind: "constant", value }]),
  );
}

function typeOf(template: Template): string {
  if (template.kind !== "constant") return { text: "string", list: "array", map: "object" }[template.kind];
  const { value } = template;
  if (isJsonNumber(value)) return typeof value === "bigint" || Number.isInteger(value) ? "integer" : "number";
  return Array.isArray(value) ? "array" : typeof value;
}
