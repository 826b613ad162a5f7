/** What expressions can call: CEL's own functions, its string extensions, and these. */
import {
  type CelEnv,
  type CelFunc,
  type CelList,
  CelScalar,
  type CelValue,
  celEnv,
  celFunc,
  celList,
  listType,
} from "@bufbuild/cel";
import { strings } from "@bufbuild/cel/ext";
import { parseJson, stringifyJson } from "../../../proto/json.ts";
import { MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import { STRING_FUNCTIONS } from "./strings.ts";
import { TIME_FUNCTIONS } from "./time.ts";
import { fromCel, toCel } from "./values.ts";

const MAX_LIST_LENGTH = 1_000_000;
const { DOUBLE, DYN, INT, STRING } = CelScalar;
const LIST = listType(DYN);

const ARITHMETIC: Readonly<Record<string, (a: number, b: number) => number>> = {
  "_+_": (a, b) => a + b,
  "_-_": (a, b) => a - b,
  "_*_": (a, b) => a * b,
  "_/_": (a, b) => a / b,
  "_%_": (a, b) => a % b,
};

/** Every number in JSON is a double, and CEL alone would refuse `count + 1`. */
const mixedNumbers: CelFunc[] = Object.entries(ARITHMETIC).flatMap(([operator, apply]) => [
  celFunc(operator, [INT, DOUBLE], DOUBLE, (a, b) => apply(Number(a), b)),
  celFunc(operator, [DOUBLE, INT], DOUBLE, (a, b) => apply(a, Number(b))),
  celFunc(operator, [DOUBLE, DOUBLE], DOUBLE, apply),
]);

/**
 * `map` and `filter` add one item at a time, and the library's own lists then nest until the stack overflows. These
 * share one array, of which each list sees the part that was there when it was made.
 */
class GrowingList {
  readonly items: CelValue[];
  readonly size: number;

  constructor(items: CelValue[]) {
    this.items = items;
    this.size = items.length;
  }

  get(index: number): CelValue | undefined {
    return index < this.size ? this.items[index] : undefined;
  }

  values(): Iterable<CelValue> {
    return this.items.slice(0, this.size).values();
  }
}
// The library knows a list by a private mark, which this inherits.
Object.setPrototypeOf(GrowingList.prototype, celList([]));

function concatenate(first: CelList, second: CelList): CelList {
  if (first.size + second.size > MAX_LIST_LENGTH) throw new Error(`a list holds at most ${MAX_LIST_LENGTH} items`);
  const items = first instanceof GrowingList && first.items.length === first.size ? first.items : [...first];
  for (const item of [...second]) items.push(item);
  return new GrowingList(items) as unknown as CelList;
}

function joinText(first: string, second: string): string {
  if (first.length + second.length > MAX_MESSAGE_BYTES) throw new Error("the text is too long for any tool");
  return first + second;
}

function range(length: bigint | number): number[] {
  if (length > MAX_LIST_LENGTH) throw new Error(`a list holds at most ${MAX_LIST_LENGTH} items`);
  return Array.from({ length: Number(length) }, (_, index) => index);
}

export const ENVIRONMENT: CelEnv = celEnv({
  funcs: [
    ...strings,
    // Each of these takes the place of the library's that has its signature.
    ...STRING_FUNCTIONS,
    ...TIME_FUNCTIONS,
    ...mixedNumbers,
    celFunc("_+_", [LIST, LIST], LIST, concatenate),
    celFunc("_+_", [STRING, STRING], STRING, joinText),
    celFunc("range", [INT], LIST, range),
    celFunc("range", [DOUBLE], LIST, range),
    celFunc("sum", [LIST], DOUBLE, (list) => [...list].reduce<number>((total, item) => total + numberOf(item), 0)),
    celFunc("toJson", [DYN], STRING, (value) => stringifyJson(fromCel(value))),
    celFunc("fromJson", [STRING], DYN, (text) => toCel(parseJson(text))),
  ],
});

function numberOf(value: CelValue): number {
  if (typeof value === "number" || typeof value === "bigint") return Number(value);
  throw new Error("sum takes a list of numbers");
}

/** Without the operators, whose names are such as `_+_` and `@in`. */
export const FUNCTION_NAMES = [...new Set([...ENVIRONMENT.funcs].map(({ name }) => name))].filter((name) =>
  /^[a-z.]+$/i.test(name),
);
