/** What expressions can call: CEL's own functions, its string extensions, and these. */
import {
  type CelEnv,
  type CelList,
  CelScalar,
  type CelValue,
  celEnv,
  celFunc,
  celList,
  celMethod,
  isCelList,
  listType,
} from "@bufbuild/cel";
import { strings } from "@bufbuild/cel/ext";
import { parseJson, stringifyJson } from "../../../proto/json.ts";
import { MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import { BASE64_FUNCTIONS } from "./base64.ts";
import { NUMBER_FUNCTIONS, sum } from "./numbers.ts";
import { STRING_FUNCTIONS } from "./strings.ts";
import { TIME_FUNCTIONS } from "./time.ts";
import { fromCel, toCel } from "./values.ts";

export const MAX_LIST_LENGTH = 1_000_000;
const { DOUBLE, DYN, INT, STRING } = CelScalar;
const LIST = listType(DYN);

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

/** One level, as in CEL's list extensions. */
function flatten(this: CelList): CelList {
  const items: CelValue[] = [];
  for (const each of this) {
    for (const item of isCelList(each) ? each : [each]) items.push(item);
    if (items.length > MAX_LIST_LENGTH) throw new Error(`a list holds at most ${MAX_LIST_LENGTH} items`);
  }
  return celList(items);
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
    ...NUMBER_FUNCTIONS,
    celFunc("_+_", [LIST, LIST], LIST, concatenate),
    celFunc("_+_", [STRING, STRING], STRING, joinText),
    ...BASE64_FUNCTIONS,
    celFunc("range", [INT], LIST, range),
    celFunc("range", [DOUBLE], LIST, range),
    celMethod("flatten", LIST, [], LIST, flatten),
    celFunc("sum", [LIST], DYN, sum),
    celFunc("toJson", [DYN], STRING, (value) => stringifyJson(fromCel(value))),
    celFunc("fromJson", [STRING], DYN, (text) => toCel(parseJson(text))),
  ],
});

export const FUNCTION_NAMES = [...new Set([...ENVIRONMENT.funcs].map(({ name }) => name))].filter((name) =>
  /^[a-z][a-z\d.]*$/i.test(name),
);
