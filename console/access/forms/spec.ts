/** A form that writes a document, as `pcx.yaml` would hold it. */
import type { Values } from "../../ui/field.tsx";

export type Spec = Record<string, unknown>;

/** Between a stored value and the text that stands for it. */
export interface Codec {
  show(value: never): string;
  read(text: string): unknown;
}

export interface Input {
  /** Its keys in the document, joined by dots. */
  readonly path: string;
  readonly label: string;
  readonly hint?: string;
  readonly placeholder?: string;
  readonly required?: boolean;
  readonly control?: "secret" | "lines" | Readonly<Record<string, string>>;
  /** Default: the text, trimmed. */
  readonly codec?: Codec;
}

/** Any number of rows, each with the same inputs. */
export interface Rows {
  readonly path: string;
  readonly label: string;
  readonly hint?: string;
  /** On the button that adds a row. */
  readonly add: string;
  readonly columns: readonly Input[];
  show(value: never): Spec[];
  read(rows: Spec[]): unknown;
}

export type Part = Input | Rows;

export function linesOf(text: string): string[] {
  return text.split("\n").flatMap((line) => line.trim() || []);
}

export const LIST = {
  control: "lines",
  codec: { show: (items: string[]) => items.join("\n"), read: linesOf },
} as const;
/** What is no number goes as it was typed, so that the server names the mistake. */
export const NUMBER: Codec = { show: String, read: (text) => (/^\s*\d+(\.\d+)?\s*$/.test(text) ? Number(text) : text) };
export const UNTRIMMED: Codec = { show: String, read: (text) => text };

export function valueAt(spec: object | undefined, path: string): unknown {
  return path.split(".").reduce<unknown>((within, key) => (within as Spec | undefined)?.[key], spec);
}

function setAt(spec: Spec, path: string, value: unknown): void {
  const [key = "", ...below] = path.split(".");
  if (below.length > 0) spec[key] ??= {};
  if (below.length > 0) setAt(spec[key] as Spec, below.join("."), value);
  else spec[key] = value;
}

export function textOf({ path, codec }: Input, stored: object | undefined): string {
  const value = valueAt(stored, path);
  return value === undefined ? "" : (codec?.show ?? String)(value as never);
}

export function rowsOf({ path, show }: Rows, stored: object | undefined): Spec[] {
  const value = valueAt(stored, path);
  return value === undefined ? [] : show(value as never);
}

/** What was left as it stood keeps its stored value: an empty list and a missing one look alike, but differ. */
function readInput(input: Input, values: Values, stored: object | undefined): unknown {
  const text = (values[input.path] ?? "").replaceAll("\r\n", "\n");
  if (text === textOf(input, stored)) return valueAt(stored, input.path);
  if (text.trim() === "") return undefined;
  return input.codec ? input.codec.read(text) : text.trim();
}

/** A row's controls are named `PATH#ROW#COLUMN`. */
function readRows(part: Rows, values: Values, stored: object | undefined): unknown {
  const typed = new Map<string, Record<string, string | undefined>>();
  for (const [name, text] of Object.entries(values)) {
    const [path, row = "", column = ""] = name.split("#");
    if (path === part.path) typed.set(row, { ...typed.get(row), [column]: text });
  }
  const rows = [...typed.values()].map((row) => specOf(part.columns, row));
  const textsOf = (all: Spec[]): string => JSON.stringify(all.map((row) => part.columns.map((c) => textOf(c, row))));
  if (textsOf(rows) === textsOf(rowsOf(part, stored))) return valueAt(stored, part.path);
  return rows.length > 0 ? part.read(rows) : undefined;
}

export function specOf(parts: readonly Part[], values: Values, stored?: object): Spec {
  const spec: Spec = {};
  for (const part of parts) {
    const value = "columns" in part ? readRows(part, values, stored) : readInput(part, values, stored);
    if (value !== undefined) setAt(spec, part.path, value);
  }
  return spec;
}

/** Only the top-level keys in which something changed, with null for one that is now empty. */
export function patchOf(parts: readonly Part[], values: Values, stored: object): Spec {
  const spec = specOf(parts, values, stored);
  const changed = parts.filter(({ path }) => valueAt(spec, path) !== valueAt(stored, path));
  return Object.fromEntries(
    changed.map(({ path }) => path.split(".", 1)[0] as string).map((key) => [key, spec[key] ?? null]),
  );
}
