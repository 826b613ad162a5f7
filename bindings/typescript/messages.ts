import protobuf from "protobufjs";
import { isObject, type JsonObject } from "../../proto/module/json.ts";
import {
  ANY_JSON,
  BUILT_IN_SHAPES,
  convertAt,
  type Direction,
  enumOf,
  expected,
  listOf,
  Mismatch,
  mapOf,
  mismatchAt,
  type Shape,
} from "./shapes.ts";

export const MAX_DEPTH = 100;

interface Field {
  /** In JSON: lowerCamelCase, unless `json_name` says otherwise. */
  readonly name: string;
  readonly protoName: string;
  readonly shape: Shape;
  readonly schema: JsonObject;
  /** Undefined for a field that can be absent. */
  readonly zero: unknown;
  readonly oneOf: string | undefined;
}

export function descriptionOf({ comment }: protobuf.ReflectionObject): string {
  return comment?.trim() ?? "";
}

export function jsonNameOf({ name, options }: protobuf.Field): string {
  return options?.json_name ?? name.replace(/_+(.)/g, (_, letter: string) => letter.toUpperCase());
}

/**
 * A message as JSON: its schema, and the check of a value against it.
 * `enclosing` holds the messages that are being built around this one.
 */
function messageShape(
  type: protobuf.Type,
  required: readonly string[] = [],
  enclosing: ReadonlyMap<protobuf.Type, Shape> = new Map(),
): Shape {
  // Where a message holds itself, the schema says only "an object": many clients of tools do not follow `$ref`.
  const self: Shape = { schema: { type: "object" }, convert };
  const inner = new Map([...enclosing, [type, self]]);
  const fields = type.fieldsArray.map((field) => fieldOf(field, inner));
  const known = new Set(fields.flatMap(({ name, protoName }) => [name, protoName]));

  function convert(value: unknown, direction: Direction, depth: number): unknown {
    if (!isObject(value)) throw expected("an object", value);
    if (depth > MAX_DEPTH) throw new Mismatch(`is nested more than ${MAX_DEPTH} deep`);
    for (const key of Object.keys(value)) {
      if (known.has(key)) continue;
      const names = fields.map(({ name }) => name).join(", ") || "none";
      throw mismatchAt(key.slice(0, 100), new Mismatch(`is not a field; the fields are: ${names}`));
    }
    const result: Record<string, unknown> = {};
    let chosen: Map<string, string> | undefined;
    for (const field of fields) {
      const { name, shape, zero, oneOf } = field;
      const given = givenValue(value, field);
      if (given === undefined) {
        if (depth === 0 && required.includes(name)) throw mismatchAt(name, new Mismatch("is required"));
        if (zero !== undefined) result[name] = shape.convert(zero, direction, depth);
        continue;
      }
      if (oneOf !== undefined) {
        chosen ??= new Map();
        if (chosen.has(oneOf)) throw mismatchAt(name, new Mismatch(`cannot be given with "${chosen.get(oneOf)}"`));
        chosen.set(oneOf, name);
      }
      result[name] = convertAt(name, shape, given, direction, depth + 1);
    }
    return result;
  }

  const schema = {
    type: "object",
    properties: Object.fromEntries(fields.map(({ name, schema }) => [name, schema])),
    ...(required.length > 0 && { required }),
    additionalProperties: false,
  };
  return { schema, convert };
}

/** Null is the same as leaving a field out, except where any JSON is wanted. */
function givenValue(message: Record<string, unknown>, { name, protoName, shape }: Field): unknown {
  const key = Object.hasOwn(message, name) ? name : protoName;
  if (!Object.hasOwn(message, key)) return undefined;
  if (key !== protoName && Object.hasOwn(message, protoName)) {
    throw mismatchAt(name, new Mismatch(`is also given as "${protoName}"`));
  }
  return message[key] === null && shape !== ANY_JSON ? undefined : message[key];
}

function fieldOf(field: protobuf.Field, enclosing: ReadonlyMap<protobuf.Type, Shape>): Field {
  const item = itemShape(field, enclosing);
  const shape = field.map ? mapOf(item) : field.repeated ? listOf(item) : item;
  const canBeAbsent = shape === item && (field.hasPresence || field.resolvedType instanceof protobuf.Type);
  const description = descriptionOf(field);
  return {
    name: jsonNameOf(field),
    protoName: field.name,
    shape,
    schema: description ? { ...shape.schema, description } : shape.schema,
    zero: canBeAbsent ? undefined : shape.zero,
    oneOf: field.partOf && field.partOf.oneof.length > 1 ? field.partOf.name : undefined,
  };
}

function itemShape(field: protobuf.Field, enclosing: ReadonlyMap<protobuf.Type, Shape>): Shape {
  const type = field.resolvedType;
  const builtIn = BUILT_IN_SHAPES.get(type?.fullName ?? field.type);
  if (builtIn) return builtIn;
  if (type instanceof protobuf.Enum) return enumOf(type.values);
  if (!type || type.fullName === ".google.protobuf.Any") {
    throw new Error(`${field.fullName.slice(1)} is a ${field.type}, which has no JSON form; use google.protobuf.Value`);
  }
  return enclosing.get(type) ?? messageShape(type, [], enclosing);
}

/** The message of a whole request or reply, which must be an object in JSON. */
export function wholeMessageShape(type: protobuf.Type, required?: readonly string[]): Shape {
  const builtIn = BUILT_IN_SHAPES.get(type.fullName);
  if (!builtIn) return messageShape(type, required);
  if (builtIn.schema.type === "object") return builtIn;
  throw new Error(`${type.fullName.slice(1)} is not an object in JSON; put it in a field of a message`);
}
