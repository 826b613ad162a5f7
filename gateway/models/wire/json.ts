/** Reading JSON that a stranger wrote, where any part may be missing or of another type. */
import { isJsonNumber, stringifyJson } from "../../../proto/json.ts";
import { isObject } from "../../../proto/module/json.ts";

export type Fields = Record<string, unknown>;

const NONE: Fields = Object.freeze({});

/** For text that is only read, and goes on as it came. On embeddings, keeping every digit takes many times as long. */
export function parseRounded(text: string): Fields | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

export function fieldsOf(value: unknown): Readonly<Fields> {
  return isObject(value) ? value : NONE;
}

export function objectsIn(value: unknown): Fields[] {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

export function textOf(value: unknown): string {
  return typeof value === "string" ? value : "";
}

export function amountOf(value: unknown): number | undefined {
  const amount = isJsonNumber(value) ? Number(value) : -1;
  return amount >= 0 && amount <= Number.MAX_SAFE_INTEGER ? amount : undefined;
}

/** Where one member's value stands in an object's text. */
export interface Member {
  readonly name: string;
  readonly start: number;
  readonly end: number;
}

const [QUOTE, BACKSLASH, COLON, COMMA, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST] = Buffer.from('"\\:,{}[]');

function closingQuote(json: Buffer, opening: number): number {
  for (let at = json.indexOf(QUOTE as number, opening + 1); ; at = json.indexOf(QUOTE as number, at + 1)) {
    let escapes = 0;
    while (json[at - 1 - escapes] === BACKSLASH) escapes++;
    if (escapes % 2 === 0) return at;
  }
}

/** The top-level members of a valid object, repeats included, which `JSON.parse` hides. */
export function membersOf(json: Buffer): Member[] {
  const members: Member[] = [];
  let name: string | undefined;
  let start = 0;
  for (let at = 0, depth = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === QUOTE) {
      const closing = closingQuote(json, at);
      name ??= JSON.parse(json.toString("utf8", at, closing + 1));
      at = closing;
    } else if (depth === 1 && byte === COLON) start = at + 1;
    else if (depth === 1 && (byte === COMMA || byte === CLOSE_OBJECT)) {
      if (name !== undefined) members.push({ name, start, end: at });
      name = undefined;
    } else if (byte === OPEN_OBJECT || byte === OPEN_LIST) depth++;
    else if (byte === CLOSE_OBJECT || byte === CLOSE_LIST) depth--;
  }
  return members;
}

/** A name that one object of a valid text has twice, at any depth. Parsers differ on which of the two counts. */
export function repeatedNameIn(json: Buffer): string | undefined {
  const open: (Set<string> | undefined)[] = [];
  for (let at = 0, opening = 0, closing = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === QUOTE) {
      opening = at;
      at = closing = closingQuote(json, at);
    } else if (byte === OPEN_OBJECT) open.push(undefined);
    else if (byte === CLOSE_OBJECT) open.pop();
    else if (byte === COLON) {
      const written = json.toString("utf8", opening + 1, closing);
      const name: string = written.includes("\\") ? JSON.parse(`"${written}"`) : written;
      const names = open.pop() ?? new Set();
      if (names.has(name)) return name;
      open.push(names.add(name));
    }
  }
  return undefined;
}

/**
 * The text of `changed`, which was made from `parsed` and shares its unchanged members. Those keep their bytes in `json`,
 * so a long conversation is copied and not written again.
 */
export function rewritten(json: Buffer, parsed: Fields, changed: Fields): Buffer {
  const places = new Map(membersOf(json).map((member) => [member.name, member]));
  const parts: Buffer[] = [];
  for (const [name, value] of Object.entries(changed)) {
    if (value === undefined) continue;
    const place = value === parsed[name] ? places.get(name) : undefined;
    parts.push(
      Buffer.from(`${parts.length > 0 ? "," : ""}${JSON.stringify(name)}:`),
      place ? json.subarray(place.start, place.end) : Buffer.from(stringifyJson(value)),
    );
  }
  return Buffer.concat([Buffer.from("{"), ...parts, Buffer.from("}")]);
}

/** Sets one member of a valid object that has some, and leaves every other byte as it was. */
export function withMember(
  json: Buffer,
  name: string,
  value: unknown,
  members: readonly Member[] = membersOf(json),
): Buffer {
  const old = members.findLast((member) => member.name === name);
  const closing = json.lastIndexOf("}");
  const text = (old ? "" : `,${JSON.stringify(name)}:`) + stringifyJson(value);
  return Buffer.concat([
    json.subarray(0, old?.start ?? closing),
    Buffer.from(text),
    json.subarray(old?.end ?? closing),
  ]);
}
