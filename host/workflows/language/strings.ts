/**
 * CEL's string functions that take a number. Each accepts a whole number from JSON, which is a double. Positions count
 * code points, as `size` does, where the library's count UTF-16 units.
 */
import {
  type CelFunc,
  type CelList,
  CelScalar,
  type CelType,
  type CelValue,
  celList,
  celMethod,
  listType,
} from "@bufbuild/cel";
import { jsonNumber } from "./numbers.ts";
import { callStandard } from "./standard.ts";

const { DOUBLE, DYN, INT, STRING } = CelScalar;
const LIST = listType(DYN);
const FORMAT_CLAUSE = /%(?:\.\d*)?(.)/gs;

/** Where a code point begins, in UTF-16 units. It reads no further into the text than that. */
function offsetOf(text: string, index: number): number {
  let [offset, passed] = [0, 0];
  for (; passed < index && offset < text.length; passed++) offset += widthAt(text, offset);
  if (passed === index) return offset;
  throw new Error(`index ${index} is outside a text of ${lengthOf(text)} characters`);
}

function widthAt(text: string, offset: number): number {
  return (text.codePointAt(offset) ?? 0) > 0xffff ? 2 : 1;
}

function lengthOf(text: string): number {
  let length = 0;
  for (let offset = 0; offset < text.length; length++) offset += widthAt(text, offset);
  return length;
}

function substring(text: string, start: number, end?: number): string {
  if (end !== undefined && start > end) throw new Error(`substring starts at ${start}, after its end at ${end}`);
  return text.slice(offsetOf(text, start), end && offsetOf(text, end));
}

function charAt(text: string, index: number): string {
  const offset = offsetOf(text, index);
  return text.slice(offset, offset + widthAt(text, offset));
}

function search(method: "indexOf" | "lastIndexOf"): (text: string, sought: string, from?: number) => bigint {
  return (text, sought, from) => {
    const found = text[method](sought, from && offsetOf(text, from));
    return BigInt(found < 0 ? -1 : lengthOf(text.slice(0, found)));
  };
}

/** The last piece holds all the rest. A negative limit is no limit. */
function split(text: string, separator: string, limit = -1): string[] {
  const pieces = separator ? text.split(separator) : [...text];
  if (limit < 0 || pieces.length <= limit) return pieces;
  return limit === 0 ? [] : [...pieces.slice(0, limit - 1), pieces.slice(limit - 1).join(separator)];
}

function replace(text: string, sought: string, replacement: string, limit = -1): string {
  const pieces = sought ? text.split(sought) : ["", ...text, ""];
  if (limit < 0 || pieces.length <= limit + 1) return pieces.join(replacement);
  return [pieces.slice(0, limit + 1).join(replacement), ...pieces.slice(limit + 1)].join(sought);
}

/** Gives each clause the kind of number that the library wants for it. */
function format(this: string, list: CelList): string {
  const values = [...list];
  let next = 0;
  const pattern = this.replace(FORMAT_CLAUSE, (clause, verb: string) => {
    if (clause === "%%") return clause;
    const at = next++;
    const value = values[at];
    const number = jsonNumber(value);
    if (number !== undefined && "ef".includes(verb)) values[at] = Number(number);
    else if (typeof value === "object" && number !== undefined && "ds".includes(verb)) {
      values[at] = String(number);
      return "%s";
    }
    if (typeof value !== "number" || !"dboxX".includes(verb)) return clause;
    if (Number.isInteger(value)) values[at] = BigInt(value);
    else if (verb === "d") return "%s";
    return clause;
  });
  return callStandard("format", [celList(values)], pattern);
}

/** Every way to give these parameters, with a double in place of any int. */
function signatures([first, ...rest]: readonly CelType[]): CelType[][] {
  if (!first) return [[]];
  return (first === INT ? [INT, DOUBLE] : [first]).flatMap((type) => signatures(rest).map((tail) => [type, ...tail]));
}

function overloads(
  name: string,
  parameterLists: readonly (readonly CelType[])[],
  result: CelType,
  run: (text: string, ...args: never[]) => string | bigint | string[],
): CelFunc[] {
  function plain(value: CelValue): unknown {
    if (typeof value === "number" && !Number.isInteger(value))
      throw new Error(`${name} takes a whole number, and ${value} is not one; round it down with int()`);
    return typeof value === "bigint" ? Number(value) : value;
  }
  return parameterLists.flatMap(signatures).map((parameters) =>
    celMethod(name, STRING, parameters, result, function (...args) {
      return run(this, ...(args.map(plain) as never[]));
    }),
  );
}

export const STRING_FUNCTIONS: CelFunc[] = [
  ...overloads("charAt", [[INT]], STRING, charAt),
  ...overloads("substring", [[INT], [INT, INT]], STRING, substring),
  ...overloads("indexOf", [[STRING], [STRING, INT]], INT, search("indexOf")),
  ...overloads("lastIndexOf", [[STRING], [STRING, INT]], INT, search("lastIndexOf")),
  ...overloads("split", [[STRING], [STRING, INT]], LIST, split),
  ...overloads(
    "replace",
    [
      [STRING, STRING],
      [STRING, STRING, INT],
    ],
    STRING,
    replace,
  ),
  celMethod("format", STRING, [LIST], STRING, format),
];
