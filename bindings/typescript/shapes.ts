import { isJsonNumber, parseNumber, toDouble } from "../../proto/json.ts";
import { isObject, type JsonObject } from "../../proto/module/json.ts";

/** Towards a tool's handler, or from it towards JSON. */
export type Direction = "in" | "out";

/** One protobuf type as callers and handlers see it. */
export interface Shape {
  readonly schema: JsonObject;
  /** Checks the value and returns it in the other side's form. Throws a `Mismatch`. */
  convert(value: unknown, direction: Direction, depth: number): unknown;
  /** What a field of this type holds when it is left out. */
  readonly zero?: unknown;
}

export class Mismatch extends Error {
  /** Filled in on the way up, so that a value which fits costs no path. */
  readonly path: (string | number)[] = [];

  describe(whole: string): string {
    const path = this.path.map((part) => (typeof part === "number" ? `[${part}]` : `.${part}`)).join("");
    return `${path ? `"${path.slice(1)}"` : whole} ${this.message}`;
  }
}

export function mismatchAt(key: string | number, error: unknown): unknown {
  if (error instanceof Mismatch) error.path.unshift(key);
  return error;
}

/** Names the kind of value and not the value, which may be a secret. */
export function expected(what: string, value: unknown): Mismatch {
  const scalar = isJsonNumber(value) ? "number" : typeof value;
  const kind = Array.isArray(value) ? "a list" : isObject(value) ? "an object" : `a ${scalar}`;
  return new Mismatch(`must be ${what}, not ${value === null || value === undefined ? value : kind}`);
}

function plain(schema: JsonObject, what: string, fits: (value: unknown) => boolean, zero?: unknown): Shape {
  return {
    schema,
    zero,
    convert(value) {
      if (fits(value)) return value;
      throw expected(what, value);
    },
  };
}

function text(schema: JsonObject, what: string, pattern: RegExp): Shape {
  return {
    schema: { type: "string", ...schema },
    convert(value, direction) {
      const written = direction === "out" && value instanceof Date ? value.toISOString() : value;
      if (typeof written === "string" && pattern.test(written)) return written;
      throw new Mismatch(`must be ${what}`);
    },
  };
}

/** Protobuf's JSON form allows a number in quotes. */
function unquote(value: unknown): unknown {
  if (typeof value !== "string" || !/^-?\d+(\.\d+)?$/.test(value)) return value;
  return parseNumber(value.replace(/(?<=^-?)0+(?=\d)/, ""));
}

/** A `number` where that is exact, and beyond 2^53 a `bigint`. */
function integer(minimum: bigint, maximum: bigint): Shape {
  return {
    schema: minimum === 0n ? { type: "integer", minimum: 0 } : { type: "integer" },
    zero: 0,
    convert(value) {
      const number = unquote(value);
      if (!isJsonNumber(number)) throw expected("a whole number", value);
      const isWhole = typeof number === "bigint" || Number.isInteger(number);
      if (!isWhole || (number as number) < minimum || (number as number) > maximum)
        throw new Mismatch(`must be a whole number from ${minimum} to ${maximum}`);
      if (Number.isSafeInteger(Number(number))) return Number(number);
      if (typeof number === "bigint") return number;
      throw new Mismatch("is a double past 2^53, which may have lost digits; give it as an integer");
    },
  };
}

const double: Shape = {
  schema: { type: "number" },
  zero: 0,
  convert(value) {
    const number = unquote(value);
    if (!isJsonNumber(number)) throw expected("a number", value);
    const double = toDouble(number);
    if (Number.isFinite(double)) return double;
    throw new Mismatch(double === undefined ? "is an integer with more digits than a double holds" : "must be finite");
  },
};

const bytes: Shape = {
  schema: { type: "string", contentEncoding: "base64" },
  zero: "",
  convert(value, direction) {
    if (direction === "out" && value instanceof Uint8Array) {
      return Buffer.from(value.buffer, value.byteOffset, value.length).toString("base64");
    }
    if (typeof value !== "string" || /[^\w+/=\r\n-]/.test(value)) throw new Mismatch("must be bytes in base64");
    return direction === "in" ? Buffer.from(value, "base64") : value;
  },
};

const string = plain({ type: "string" }, "a string", (value) => typeof value === "string", "");
const bool = plain({ type: "boolean" }, "true or false", (value) => typeof value === "boolean", false);
const int32 = integer(-(2n ** 31n), 2n ** 31n - 1n);
const uint32 = integer(0n, 2n ** 32n - 1n);
// JSON numbers, not protobuf's strings, so that expressions can add and compare them.
const int64 = integer(-(2n ** 63n), 2n ** 63n - 1n);
const uint64 = integer(0n, 2n ** 64n - 1n);

export const ANY_JSON: Shape = { schema: {}, convert: (value) => value };

/** Scalars, and the well-known messages that have a JSON form of their own. */
export const BUILT_IN_SHAPES: ReadonlyMap<string, Shape> = new Map(
  Object.entries({
    string,
    bool,
    bytes,
    double,
    float: double,
    int32,
    sint32: int32,
    sfixed32: int32,
    uint32,
    fixed32: uint32,
    int64,
    sint64: int64,
    sfixed64: int64,
    uint64,
    fixed64: uint64,
    ".google.protobuf.Value": ANY_JSON,
    ".google.protobuf.Struct": plain({ type: "object" }, "an object", isObject),
    ".google.protobuf.ListValue": plain({ type: "array", items: {} }, "a list", Array.isArray),
    ".google.protobuf.Timestamp": text(
      { format: "date-time" },
      "a time such as 2027-01-31T09:00:00Z",
      /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)$/,
    ),
    ".google.protobuf.Duration": text({}, "seconds such as 1.5s", /^-?\d+(\.\d{1,9})?s$/),
    ".google.protobuf.FieldMask": string,
    ".google.protobuf.StringValue": string,
    ".google.protobuf.BoolValue": bool,
    ".google.protobuf.BytesValue": bytes,
    ".google.protobuf.DoubleValue": double,
    ".google.protobuf.FloatValue": double,
    ".google.protobuf.Int32Value": int32,
    ".google.protobuf.UInt32Value": uint32,
    ".google.protobuf.Int64Value": int64,
    ".google.protobuf.UInt64Value": uint64,
  }),
);

export function enumOf(numbers: Readonly<Record<string, number>>): Shape {
  const names = Object.keys(numbers);
  return {
    schema: { type: "string", enum: names },
    zero: names[0],
    convert(value) {
      const name = names.find((candidate) => candidate === value || numbers[candidate] === value);
      if (name === undefined) throw new Mismatch(`must be one of: ${names.join(", ")}`);
      return name;
    },
  };
}

export function convertAt(key: string | number, shape: Shape, value: unknown, to: Direction, depth: number): unknown {
  try {
    return shape.convert(value, to, depth);
  } catch (error) {
    throw mismatchAt(key, error);
  }
}

export function listOf(item: Shape): Shape {
  return {
    schema: { type: "array", items: item.schema },
    zero: [],
    convert(value, direction, depth) {
      if (!Array.isArray(value)) throw expected("a list", value);
      return value.map((each, index) => convertAt(index, item, each, direction, depth));
    },
  };
}

export function mapOf(item: Shape): Shape {
  return {
    schema: { type: "object", additionalProperties: item.schema },
    zero: {},
    convert(value, direction, depth) {
      if (!isObject(value)) throw expected("an object", value);
      const entries = Object.entries(value).filter(([, each]) => each !== undefined);
      return Object.fromEntries(entries.map(([key, each]) => [key, convertAt(key, item, each, direction, depth)]));
    },
  };
}
