/**
 * JSON's numbers in CEL. An ordinary one is a double, and a larger integer is an int or a uint. Any other is a
 * `pcx.Decimal`, which keeps its digits when it is passed on, written out or compared.
 */
import { type CelFunc, CelScalar, type CelValue, celFunc, celUint, isCelUint, objectType } from "@bufbuild/cel";
import { create, createFileRegistry, type DescMessage } from "@bufbuild/protobuf";
import { isReflectMessage, reflect } from "@bufbuild/protobuf/reflect";
import { FieldDescriptorProto_Type, FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import { compareNumbers, Decimal, type JsonNumber, parseNumber } from "../../../proto/json.ts";
import { callStandard } from "./standard.ts";

// The library takes a type of ours only as a protobuf message.
const DIGITS = { name: "digits", number: 1, type: FieldDescriptorProto_Type.STRING };
const FILE = {
  name: "pcx.proto",
  syntax: "proto3",
  package: "pcx",
  messageType: [{ name: "Decimal", field: [DIGITS] }],
};
const DecimalSchema = createFileRegistry(create(FileDescriptorProtoSchema, FILE), () => undefined).getMessage(
  "pcx.Decimal",
) as DescMessage;

export const DECIMAL = objectType(DecimalSchema);
const { BOOL, DOUBLE, DYN, INT, STRING, UINT } = CelScalar;
const TYPES = [DOUBLE, INT, UINT, DECIMAL];
const PAIRS = TYPES.flatMap((left) => TYPES.map((right) => [left, right] as const));

export function celNumber(value: JsonNumber): CelValue {
  if (typeof value === "number") return value;
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) return value;
  if (typeof value === "bigint" && BigInt.asUintN(64, value) === value) return celUint(value);
  return reflect(DecimalSchema, create(DecimalSchema, { digits: String(value) }));
}

/** Undefined for a value that is not a number. */
export function jsonNumber(value: CelValue | undefined): JsonNumber | undefined {
  if (typeof value === "number") return value;
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  if (isCelUint(value)) return jsonNumber(value.value);
  return isReflectMessage(value, DecimalSchema) ? parseNumber(Reflect.get(value.message, "digits")) : undefined;
}

const numberOf = jsonNumber as (value: CelValue) => JsonNumber;

type Operation = (a: number, b: number) => number;

const ARITHMETIC: Readonly<Record<string, Operation>> = {
  "_+_": (a, b) => a + b,
  "_-_": (a, b) => a - b,
  "_*_": (a, b) => a * b,
  "_/_": (a, b) => a / b,
  "_%_": (a, b) => a % b,
};

/** Exact on a large integer and another integer, so that `id + step` is no neighbour's id. Otherwise in doubles. */
function calculate(operator: string, a: JsonNumber, b: JsonNumber): JsonNumber {
  const apply = ARITHMETIC[operator] as Operation;
  const isWhole = (each: JsonNumber): each is number | bigint => typeof each === "bigint" || Number.isSafeInteger(each);
  const isLarge = typeof a === "bigint" || typeof b === "bigint";
  if (operator === "_/_" || !isLarge || !isWhole(a) || !isWhole(b)) return apply(Number(a), Number(b));
  // JavaScript's operators take two bigints as they take two doubles.
  return parseNumber(String(apply(BigInt(a) as never, BigInt(b) as never)));
}

export function sum(values: Iterable<CelValue>): CelValue {
  let total: JsonNumber = 0;
  for (const value of values) {
    const number = jsonNumber(value);
    if (number === undefined) throw new Error("sum takes a list of numbers");
    total = calculate("_+_", total, number);
  }
  return celNumber(total);
}

const ORDERS: Readonly<Record<string, (order: number) => boolean>> = {
  "_<_": (order) => order < 0,
  "_<=_": (order) => order <= 0,
  "_>_": (order) => order > 0,
  "_>=_": (order) => order >= 0,
};

function equals(left: CelValue, right: CelValue): boolean {
  const [a, b] = [jsonNumber(left), jsonNumber(right)];
  const needsDigits = a !== undefined && b !== undefined && (a instanceof Decimal || b instanceof Decimal);
  return needsDigits ? compareNumbers(a, b) === 0 : callStandard("_==_", [left, right]);
}

/** The digits before the point, without passing through a double where they are written plainly. */
function truncate(to: "int" | "uint", value: CelValue): CelValue {
  const digits = String(numberOf(value));
  return callStandard(to, [/e/i.test(digits) ? Number(digits) : digits.replace(/\..*/, "")]);
}

function negate(value: CelValue): CelValue {
  return celNumber(parseNumber(`-${numberOf(value)}`.replace("--", "")));
}

export const NUMBER_FUNCTIONS: CelFunc[] = [
  // CEL alone would refuse `count + 1`, since a number from JSON is a double and the literal is an int.
  ...Object.keys(ARITHMETIC).flatMap((operator) =>
    PAIRS.filter(([left, right]) => left !== right || left === DOUBLE || left === DECIMAL).map((pair) =>
      celFunc(operator, pair, DYN, (a, b) => celNumber(calculate(operator, numberOf(a), numberOf(b)))),
    ),
  ),
  ...Object.entries(ORDERS).flatMap(([operator, holds]) =>
    PAIRS.filter((pair) => pair.includes(DECIMAL)).map((pair) =>
      celFunc(operator, pair, BOOL, (a, b) => holds(compareNumbers(numberOf(a), numberOf(b)))),
    ),
  ),
  celFunc("_==_", [DYN, DYN], BOOL, equals),
  celFunc("_!=_", [DYN, DYN], BOOL, (left, right) => !equals(left, right)),
  celFunc("-_", [DECIMAL], DYN, negate),
  celFunc("string", [DECIMAL], STRING, (value) => String(numberOf(value))),
  celFunc("double", [DECIMAL], DOUBLE, (value) => Number(numberOf(value))),
  celFunc("int", [DECIMAL], DYN, (value) => truncate("int", value)),
  celFunc("uint", [DECIMAL], DYN, (value) => truncate("uint", value)),
];
