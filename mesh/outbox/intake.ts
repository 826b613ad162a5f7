import { stringifyJson } from "../../proto/json.ts";
import { MiB } from "../../proto/units.ts";
import { encodeBlock, MAX_TERMS, MAX_TEXT_BYTES } from "../blocks.ts";
import { Terms } from "../terms.ts";
import type { EncodedRecords } from "./spool.ts";

/** For each log, while the disk is slow. Past it, new records are counted as lost. */
export const MAX_WAITING_BYTES = 16 * MiB;
const MAX_BYTES_A_CHARACTER = 3;
const NEWLINE = 0x0a;

/** One log's records on their way to the disk. They wait as bytes, where the garbage collector need not move them. */
export class Intake {
  /** Records lost, and not yet counted on disk. */
  lost = 0;
  readonly #full: EncodedRecords[] = [];
  #fullBytes = 0;
  #filling: Buffer | undefined;
  #terms = new Terms();
  #length = 0;
  #count = 0;
  #lastAt = 0;

  add(record: object): void {
    const line = stringifyJson(record);
    if (!this.#hasRoomFor(line) || this.#terms.size >= MAX_TERMS) this.#closeBlock();
    if (!this.#hasRoomFor(line) || this.#fullBytes >= MAX_WAITING_BYTES) {
      this.lost++;
      return;
    }
    this.#filling ??= Buffer.allocUnsafe(MAX_TEXT_BYTES);
    this.#length += this.#filling.write(line, this.#length);
    this.#filling[this.#length++] = NEWLINE;
    this.#terms.add(record);
    this.#count++;
    this.#lastAt = Date.now();
  }

  /** Empties it, into pieces that each fit a batch. */
  take(): EncodedRecords[] {
    this.#closeBlock();
    this.#fullBytes = 0;
    return this.#full.splice(0);
  }

  #hasRoomFor(line: string): boolean {
    const room = MAX_TEXT_BYTES - this.#length;
    return line.length * MAX_BYTES_A_CHARACTER < room || Buffer.byteLength(line) < room;
  }

  #closeBlock(): void {
    if (!this.#filling || this.#count === 0) return;
    const blocks = encodeBlock(this.#filling.subarray(0, this.#length), this.#terms.toBytes());
    this.#full.push({ at: this.#lastAt, count: this.#count, blocks });
    this.#fullBytes += blocks.length;
    this.#terms = new Terms();
    this.#length = this.#count = 0;
  }
}
