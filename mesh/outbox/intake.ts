import { MiB } from "../../proto/units.ts";
import { MAX_BATCH_BYTES } from "../mesh.ts";
import type { Records } from "./spool.ts";

/** For each log, while the disk is slow. Past it, new records are counted as lost. */
const MAX_WAITING_CHARACTERS = 16 * MiB;

/** One log's records on their way to the disk. */
export class Intake {
  /** Records lost, and not yet counted on disk. */
  lost = 0;
  #lines: string[] = [];
  #characters = 0;
  #lastAt = 0;

  add(record: object): void {
    if (this.#characters > MAX_WAITING_CHARACTERS) {
      this.lost++;
      return;
    }
    const line = JSON.stringify(record);
    this.#lines.push(line);
    this.#characters += line.length;
    this.#lastAt = Date.now();
  }

  /** Empties it, into pieces that each fit a batch. */
  take(): Records[] {
    const lines = this.#lines;
    this.#lines = [];
    this.#characters = 0;
    return lines.length === 0 ? [] : this.#pack(lines);
  }

  #pack(lines: string[]): Records[] {
    const bytes = Buffer.from(`${lines.join("\n")}\n`);
    if (bytes.length <= MAX_BATCH_BYTES) return [{ at: this.#lastAt, count: lines.length, lines: bytes }];
    if (lines.length === 1) {
      this.lost++;
      return [];
    }
    const half = lines.length >>> 1;
    return [...this.#pack(lines.slice(0, half)), ...this.#pack(lines.slice(half))];
  }
}
