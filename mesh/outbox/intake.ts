import { MiB } from "../../proto/units.ts";
import { MAX_BATCH_BYTES } from "../mesh.ts";
import type { Records } from "./spool.ts";

/** For each log, while the disk is slow. Past it, new records are counted as lost. */
const MAX_WAITING_BATCHES = (16 * MiB) / MAX_BATCH_BYTES;
const MAX_BYTES_A_CHARACTER = 3;
const NEWLINE = 0x0a;

/** One log's records on their way to the disk. They wait as bytes, where the garbage collector need not move them. */
export class Intake {
  /** Records lost, and not yet counted on disk. */
  lost = 0;
  readonly #full: Records[] = [];
  #filling: Buffer | undefined;
  #length = 0;
  #count = 0;
  #lastAt = 0;

  add(record: object): void {
    const line = JSON.stringify(record);
    if (!this.#hasRoomFor(line)) this.#closeBatch();
    if (!this.#hasRoomFor(line) || this.#full.length >= MAX_WAITING_BATCHES) {
      this.lost++;
      return;
    }
    this.#filling ??= Buffer.allocUnsafe(MAX_BATCH_BYTES);
    this.#length += this.#filling.write(line, this.#length);
    this.#filling[this.#length++] = NEWLINE;
    this.#count++;
    this.#lastAt = Date.now();
  }

  /** Empties it, into pieces that each fit a batch. */
  take(): Records[] {
    this.#closeBatch();
    return this.#full.splice(0);
  }

  #hasRoomFor(line: string): boolean {
    const room = MAX_BATCH_BYTES - this.#length;
    return line.length * MAX_BYTES_A_CHARACTER < room || Buffer.byteLength(line) < room;
  }

  #closeBatch(): void {
    if (!this.#filling || this.#count === 0) return;
    this.#full.push({
      at: this.#lastAt,
      count: this.#count,
      lines: Buffer.from(this.#filling.subarray(0, this.#length)),
    });
    this.#length = this.#count = 0;
  }
}
