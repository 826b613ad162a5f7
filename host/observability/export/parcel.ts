import { KiB } from "../../../proto/units.ts";
import type { Format } from "./formats.ts";

/** Text that lives longer than this much work is moved by the garbage collector, which costs more than making it. */
const CHUNK_CHARACTERS = 16 * KiB;

/** The records of one request. */
export class Parcel {
  count = 0;
  characters = 0;
  /** As it is stored. */
  firstLine = "";
  readonly #format: Format;
  readonly #chunks: Buffer[] = [];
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
    if (this.#text.length < CHUNK_CHARACTERS) return this;
    this.#chunks.push(Buffer.from(this.#text));
    this.#text = "";
    return this;
  }

  /** Call once. */
  takeBody(): Buffer {
    return Buffer.concat([...this.#chunks.splice(0), Buffer.from(this.#text + this.#format.tail)]);
  }
}
