/** Describes a form's fields as data, and converts between what is typed in them and a JSON document. */

export type Doc = Record<string, unknown>;

/** What was typed, by each control's `name`. Empty controls are left out. */
export type FormValues = Readonly<Record<string, string | undefined>>;

/** Converts a value to text and back. If `parse` throws, the control shows the message and the form is not sent. */
export interface Codec {
  format(value: never): string;
  parse(text: string): unknown;
}

interface BaseField {
  /** Its keys in the document, joined by dots. Use `escapeKey` on a key that may hold any character. */
  readonly path: string;
  readonly label: string;
  readonly hint?: string;
  /** What the field starts with if the document has no value for it. */
  readonly default?: unknown;
  /** What is sent if the field is empty. Without this, the key is left out. */
  readonly whenEmpty?: unknown;
}

export interface InputField extends BaseField {
  readonly placeholder?: string;
  readonly required?: boolean;
  /** Default: one line of text. An object makes a select, and holds each option's label by its value. */
  readonly control?:
    | "secret"
    | "secret-lines"
    | "lines"
    | "prose"
    | "json"
    | "integer"
    | "number"
    | Readonly<Record<string, string>>;
  readonly codec?: Codec;
  /** Keeps the whitespace around the text, which is otherwise trimmed. */
  readonly verbatim?: boolean;
}

/** A nested object. The paths of its fields are relative to it. */
export interface GroupField extends BaseField {
  readonly fields: readonly Field[];
}

/** Any number of rows, each with the same fields. */
export interface ListField extends BaseField {
  readonly columns: readonly Field[];
  readonly addLabel: string;
  /** Adds the row's number to each column's label. */
  readonly numbered?: boolean;
  toRows(value: never): Doc[];
  fromRows(rows: Doc[]): unknown;
}

export type Field = InputField | GroupField | ListField;

export function splitLines(text: string): string[] {
  return text.split("\n").flatMap((line) => line.trim() || []);
}

export const ONE_PER_LINE = {
  control: "lines",
  codec: { format: (items: string[]) => items.join("\n"), parse: splitLines },
} as const;

/** Text that is not a number is sent as it was typed, so that the server's error can quote it. */
export const NUMBER: Codec = { format: String, parse: (text) => (/^\d+(\.\d+)?$/.test(text) ? Number(text) : text) };

export function escapeKey(key: string): string {
  return key.replace(/[%.#]/g, (char) => `%${char.charCodeAt(0).toString(16)}`);
}

function keysOf(path: string): string[] {
  return path.split(".").map(decodeURIComponent);
}

// A module's schema may name a key `constructor` or `__proto__`, so only own keys are read and written.
function ownValue(doc: unknown, key: string): unknown {
  return Object.hasOwn(doc ?? {}, key) ? (doc as Doc)[key] : undefined;
}

function withValue(doc: unknown, [key, ...rest]: readonly string[], value: unknown): unknown {
  return key === undefined ? value : { ...(doc as Doc), [key]: withValue(ownValue(doc, key), rest, value) };
}

export function valueAt(doc: unknown, path: string): unknown {
  return keysOf(path).reduce(ownValue, doc);
}

export function withDefaults(fields: readonly Field[], doc?: unknown): unknown {
  return fields.reduce((filled, field) => {
    const given = valueAt(doc, field.path);
    const own = given === undefined ? field.default : given;
    const value = "fields" in field ? withDefaults(field.fields, own) : own;
    return value === given ? filled : withValue(filled, keysOf(field.path), value);
  }, doc);
}

export function initialText({ path, codec }: InputField, initial: unknown): string {
  const value = valueAt(initial, path);
  if (value === undefined) return "";
  return codec ? codec.format(value as never) : String(value ?? "");
}

export function initialRows({ path, toRows }: ListField, initial: unknown): Doc[] {
  const value = valueAt(initial, path);
  return value === undefined ? [] : toRows(value as never);
}

export function parseInput({ codec, verbatim }: InputField, typed: string): unknown {
  const text = verbatim ? typed : typed.trim();
  if (text === "") return undefined;
  return codec ? codec.parse(text) : text;
}

/** A control inside a group is named `GROUP#FIELD`, and one inside a list `LIST#ROW#COLUMN`. */
function nestedValues(values: FormValues, parent: string): FormValues {
  const nested = Object.entries(values).filter(([name]) => name.startsWith(`${parent}#`));
  return Object.fromEntries(nested.map(([name, text]) => [name.slice(parent.length + 1), text]));
}

function changedFields(fields: readonly Field[], doc: Doc, initial: unknown): Field[] {
  return fields.filter(({ path }) => valueAt(doc, path) !== valueAt(initial, path));
}

function readGroup({ path, fields }: GroupField, values: FormValues, initial: unknown): unknown {
  const before = valueAt(initial, path);
  const doc = readForm(fields, nestedValues(values, path), before);
  if (changedFields(fields, doc, before).length === 0) return before;
  return Object.keys(doc).length > 0 ? doc : undefined;
}

function readList(list: ListField, values: FormValues, initial: unknown): unknown {
  const { path, columns } = list;
  const before = initialRows(list, initial);
  const cells = nestedValues(values, path);
  const ids = new Set(Object.keys(cells).map((name) => Number.parseInt(name, 10)));
  const rows = [...ids].map((id) => readForm(columns, nestedValues(cells, `${id}`), withDefaults(columns, before[id])));
  const isUnchanged =
    rows.length === before.length && rows.every((row, at) => changedFields(columns, row, before[at]).length === 0);
  if (isUnchanged) return valueAt(initial, path);
  return rows.length > 0 ? list.fromRows(rows) : undefined;
}

/** An untouched field keeps its initial value, because its text cannot tell an empty list from a missing one. */
function readField(field: Field, values: FormValues, initial: unknown): unknown {
  if ("fields" in field) return readGroup(field, values, initial);
  if ("columns" in field) return readList(field, values, initial);
  const text = String(ownValue(values, field.path) ?? "").replaceAll("\r\n", "\n");
  return text === initialText(field, initial) ? valueAt(initial, field.path) : parseInput(field, text);
}

function docOf(fields: readonly Field[], read: (field: Field) => unknown): Doc {
  return fields.reduce<Doc>((doc, field) => {
    const value = read(field);
    return value === undefined ? doc : (withValue(doc, keysOf(field.path), value) as Doc);
  }, {});
}

/** The document that the form shows. `initial` is the one that its fields started with. */
export function readForm(fields: readonly Field[], values: FormValues, initial?: unknown): Doc {
  return docOf(fields, (field) => {
    const value = readField(field, values, initial);
    return value === undefined ? field.whenEmpty : value;
  });
}

/**
 * Only the top-level keys in which something changed, with null for one that is now empty. An untouched field below
 * such a key has its value in `current`, which is newer than `initial` if someone else has changed the document.
 */
export function readPatch(fields: readonly Field[], values: FormValues, initial: object, current = initial): Doc {
  const doc = readForm(fields, values, initial);
  const changed = changedFields(fields, doc, initial);
  const merged = docOf(fields, (field) => valueAt(changed.includes(field) ? doc : current, field.path));
  const keys = changed.map(({ path }) => keysOf(path)[0] as string);
  return Object.fromEntries(keys.map((key) => [key, merged[key] ?? null]));
}
