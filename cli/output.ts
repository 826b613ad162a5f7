import { once } from "node:events";
import type { Difference } from "../proto/api/admin.ts";
import { stringifyJson } from "../proto/json.ts";

export type Cell = string | number | undefined;

/** Callers choose much of what is shown, and must not get to drive the terminal. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function linesOf(text: string): string[] {
  return text ? text.replaceAll("\t", "    ").trimEnd().split(/\r?\n/) : [];
}

export function table(rows: readonly (readonly Cell[])[]): string[] {
  const texts = rows.map((row) => row.map((cell) => String(cell ?? "-")));
  const widths = (texts[0] ?? []).map((_, column) =>
    texts.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0),
  );
  return texts.map((row) =>
    row
      .map((text, column) => text.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

/** Says things to a person, or with `--json` to a program. */
export class Output {
  readonly json: boolean;

  constructor(json = false) {
    this.json = json;
  }

  one(value: unknown, forPeople: string | readonly string[]): Promise<void> {
    return this.many([value], () => [forPeople].flat());
  }

  async many<T>(values: readonly T[], forPeople: (value: T) => string | readonly string[]): Promise<void> {
    const lines = this.json ? values.map((value) => stringifyJson(value)) : values.flatMap(forPeople).map(printable);
    if (lines.length > 0 && !process.stdout.write(`${lines.join("\n")}\n`)) await once(process.stdout, "drain");
  }

  table<T>(values: readonly T[], columns: Readonly<Record<string, (value: T) => Cell>>): Promise<void> {
    if (this.json) return this.many(values, String);
    const rows = values.map((value) => Object.values(columns).map((cell) => cell(value)));
    return this.many(table([Object.keys(columns), ...rows]), String);
  }

  /** Every field of one thing. */
  fields(value: object): Promise<void> {
    const text = (field: unknown): string => (typeof field === "string" ? field : stringifyJson(field));
    return this.one(value, table(Object.entries(value).map(([name, field]) => [name, text(field)])));
  }

  /** Beside the answer, and so kept out of a pipe. */
  note(text: string): void {
    console.error(printable(text));
  }
}

const SIGN_BY_ACTION = { create: "+", update: "~", delete: "-" } as const;

export function describeDifference({ action, kind, name, workspace, before, after }: Difference): string[] {
  const place = workspace === undefined || workspace === "default" ? "" : ` in ${workspace}`;
  const shown = (value: unknown): string => stringifyJson(value) ?? "(none)";
  const fields = before && after ? [...new Set([...Object.keys(before), ...Object.keys(after)])] : [];
  return [
    `${SIGN_BY_ACTION[action]} ${kind} ${name}${place}`,
    ...fields
      .filter((field) => shown(before?.[field]) !== shown(after?.[field]))
      .map(
        (field) =>
          `    ${field}: ${field === "secret" ? "changed" : `${shown(before?.[field])} -> ${shown(after?.[field])}`}`,
      ),
  ];
}
