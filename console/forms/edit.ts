/** Saving a form over something that others may change too. */
import { hasCode, PcxError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { type Doc, type Field, type FormValues, initialText, readPatch, valueAt } from "./fields.ts";

const MAX_QUOTED_LENGTH = 200;

/**
 * One edit, from when its form opened. A save that meets someone else's change fails and says what they changed.
 * The next save then lays the person's own changes over theirs.
 */
export class Edit<Stored extends { readonly revision: string | number }> {
  /** What the form's fields started with. */
  readonly opened: Stored;
  readonly #read: () => Promise<Stored>;
  /** The newest that the person has been told of. */
  #known: Stored;

  constructor(opened: Stored, read: () => Promise<Stored>) {
    this.opened = opened;
    this.#known = opened;
    this.#read = read;
  }

  async save<Reply>(
    fields: readonly Field[],
    values: FormValues,
    write: (patch: Doc, ifRevision: Stored["revision"]) => Promise<Reply>,
  ): Promise<Reply> {
    const known = this.#known;
    try {
      return await write(readPatch(fields, values, this.opened, known), known.revision);
    } catch (error) {
      const latest = hasCode(error, "conflict") ? await this.#read() : known;
      if (latest.revision === known.revision) throw error;
      this.#known = latest;
      throw new PcxError("conflict", describeConflict(fields, this.opened, latest));
    }
  }
}

function describeConflict(fields: readonly Field[], opened: object, latest: object): string {
  const theirs = fields
    .filter(({ path }) => stringifyJson(valueAt(opened, path)) !== stringifyJson(valueAt(latest, path)))
    .map((field) => `• ${field.label} is now ${shownValue(field, latest)}`);
  return [
    "This has been changed since you opened it, so nothing was saved.",
    ...theirs,
    "What you typed is still here. If you save again, the fields that you changed are saved as you have them, and the rest stay as they are now.",
  ].join("\n");
}

function shownValue(field: Field, doc: object): string {
  const isNested = "fields" in field || "columns" in field;
  const typed = isNested ? stringifyJson(valueAt(doc, field.path)) : initialText(field, doc);
  const option = !isNested && typeof field.control === "object" ? field.control[typed] : undefined;
  const text = (option ?? typed)?.replaceAll("\n", "; ");
  if (!text) return "empty";
  return `“${text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text}”`;
}
