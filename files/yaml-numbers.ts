/** YAML reads `08989` as 8989 and `3.10` as 3.1, and only the reader of a file knows where that changes the meaning. */
import { floatCoreTag, intCoreTag, type ScalarTagDefinition } from "js-yaml";
import { isNumberText, type JsonNumber, parseNumber } from "../proto/json.ts";
import { isObject } from "../proto/module/json.ts";
import type { Path } from "../proto/validation.ts";

/** A number that would be written out differently from how it was typed. */
class Respelled {
  readonly typed: string;
  readonly value: JsonNumber;

  constructor(typed: string, value: JsonNumber) {
    this.typed = typed;
    this.value = value;
  }
}

/** YAML's numbers, with all their digits. */
export function numberTags(onRespelled: () => void): ScalarTagDefinition[] {
  return [intCoreTag, floatCoreTag].map((tag) => ({
    ...(tag as ScalarTagDefinition),
    resolve(typed, ...rest) {
      const double = tag.resolve(typed, ...rest);
      if (typeof double !== "number") return double;
      const value = isNumberText(typed) ? parseNumber(typed) : double;
      if (Number.isFinite(double) && String(value) === typed) return value;
      onRespelled();
      return new Respelled(typed, value);
    },
  }));
}

export type ReadNumber = (number: Respelled, path: Path) => unknown;

/** A copy, with what `read` makes of each respelled number. */
export function readNumbers(value: unknown, read: ReadNumber, path: Path = []): unknown {
  if (value instanceof Respelled) return read(value, path);
  if (Array.isArray(value)) return value.map((item, at) => readNumbers(item, read, [...path, at]));
  if (!isObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, readNumbers(item, read, [...path, key])]));
}
