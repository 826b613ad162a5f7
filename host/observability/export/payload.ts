import { KiB, MiB } from "../../../proto/units.ts";
import type { Format } from "./formats.ts";

export const MAX_REQUEST_CHARACTERS = MiB;
/** Text that lives longer than this much work is moved by the garbage collector, which costs more than making it. */
const CHUNK_CHARACTERS = 16 * KiB;
const MAX_BYTES_A_CHARACTER = 3;
/** Enough for a full request in ASCII. */
const ROOM_BYTES = MAX_REQUEST_CHARACTERS + 8 * CHUNK_CHARACTERS;

/** The records of one request. They go into one buffer, since each further copy brings a full collection nearer. */
export class Payload {
  count = 0;
  characters = 0;
  /** As it is stored. */
  firstLine = "";
  readonly #format: Format;
  #bytes = Buffer.alloc(0);
  #written = 0;
  #text: string;

  constructor(format: Format) {
    this.#format = format;
    this.#text = format.head;
  }

  /** `record` is `line` as the format has encoded it. */
  add(line: string, record: string): this {
    if (this.count++ === 0) this.firstLine = line;
    else this.#text += this.#format.separator;
    this.#text += record;
    this.characters += record.length;
    if (this.#text.length >= CHUNK_CHARACTERS) this.#writeText(ROOM_BYTES);
    return this;
  }

  /** Call once. */
  takeBody(): Buffer {
    this.#text += this.#format.tail;
    this.#writeText(0);
    const body = this.#bytes.subarray(0, this.#written);
    this.#bytes = Buffer.alloc(0);
    return body;
  }

  #writeText(spareBytes: number): void {
    const needed = this.#written + this.#text.length * MAX_BYTES_A_CHARACTER;
    if (needed > this.#bytes.length) {
      const larger = Buffer.allocUnsafe(needed + spareBytes);
      this.#bytes.copy(larger, 0, 0, this.#written);
      this.#bytes = larger;
    }
    this.#written += this.#bytes.write(this.#text, this.#written);
    this.#text = "";
  }
}
