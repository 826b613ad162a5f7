import type { Readable } from "node:stream";
import { parseJson } from "../proto/json.ts";
import { LOG_LEVELS, type LogLevel, type LogLine } from "../proto/module/call.ts";
import type { Frame } from "../proto/module/frames.ts";
import { isObject, type JsonObject } from "../proto/module/json.ts";
import { KiB, MiB, SECOND } from "../proto/units.ts";

export const MAX_LINE_CHARACTERS = 8 * KiB;
export const BURST_BYTES = 8 * MiB;
export const BYTES_PER_SECOND = 2 * MiB;
/** About what a record adds to its line. */
export const LINE_COST_BYTES = 200;
const KEPT_ERROR_CHARACTERS = 8 * KiB;

export const FLOODED = `was stopped for flooding its log, past ${BYTES_PER_SECOND / MiB} MB a second`;

/** Bounds what one process logs and prints. */
export class ModuleLog {
  /** The end of its standard error, which may say why it died. */
  lastErrors = "";
  /** How much it has printed there in all. */
  errorCharacters = 0;
  readonly #onFlood: () => void;
  #allowance = BURST_BYTES;
  #refilledAt = performance.now();

  constructor(onFlood: () => void) {
    this.#onFlood = onFlood;
  }

  /** False once the process has logged too much. */
  admit(bytes: number): boolean {
    if (this.#allowance < 0) return false;
    const now = performance.now();
    const refill = ((now - this.#refilledAt) / SECOND) * BYTES_PER_SECOND;
    this.#allowance = Math.min(BURST_BYTES, this.#allowance + refill) - bytes - LINE_COST_BYTES;
    this.#refilledAt = now;
    if (this.#allowance < 0) this.#onFlood();
    return this.#allowance >= 0;
  }

  /** What is kept of its standard error from when `errorCharacters` was `mark`. */
  errorsSince(mark: number): string {
    return mark < this.errorCharacters ? this.lastErrors.slice(mark - this.errorCharacters) : "";
  }

  /** Logs each line that the process prints. */
  follow(stream: Readable, level: "info" | "warn", write: (line: LogLine) => void): void {
    let unfinished = "";
    const emit = (text: string): void => {
      if (this.admit(text.length) && text.trim()) write({ level, message: cut(text) });
    };
    stream.setEncoding("utf8").on("data", (text: string) => {
      if (level === "warn") {
        this.lastErrors = (this.lastErrors + text).slice(-KEPT_ERROR_CHARACTERS);
        this.errorCharacters += text.length;
      }
      const lines = (unfinished + text).split("\n");
      unfinished = (lines.at(-1)?.length ?? 0) > MAX_LINE_CHARACTERS ? "" : (lines.pop() ?? "");
      lines.forEach(emit);
    });
    stream.on("end", () => emit(unfinished));
  }
}

export function lineOf({ level, message, fields }: NonNullable<Frame["log"]>): LogLine {
  const line = { level: LOG_LEVELS.includes(level as LogLevel) ? (level as LogLevel) : "info", message: cut(message) };
  if (!fields) return line;
  const parsed: unknown = fields.length > MAX_LINE_CHARACTERS ? undefined : parseJson(fields);
  return { ...line, fields: isObject(parsed) ? (parsed as JsonObject) : { text: cut(fields) } };
}

function cut(text: string): string {
  return text.length > MAX_LINE_CHARACTERS ? `${text.slice(0, MAX_LINE_CHARACTERS)}…` : text;
}
