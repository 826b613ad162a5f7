// A term is a 32-bit hash of one field's value. A search looks for its own among those of a batch, or of many, and
// so passes over most records unread. Terms are stored: their fields and their hash must not change.

/** What a log can be searched by quickly. */
export interface Searchable {
  readonly requestId?: string | undefined;
  readonly workspace?: string | undefined;
  readonly caller?: string | undefined;
  readonly connection?: string | undefined;
  readonly module?: string | undefined;
  readonly run?: string | undefined;
  readonly status?: number | undefined;
  /** The status's first digit. A record's follows from its status. */
  readonly statusClass?: number | undefined;
}

const FNV_PRIME = 0x01000193;
const FNV_BASIS = 0x811c9dc5;

export class Terms {
  readonly #hashes = new Set<number>();

  get size(): number {
    return this.#hashes.size;
  }

  add({ requestId, workspace, caller, connection, module, run, status, statusClass }: Searchable): void {
    this.#addText(1, requestId);
    this.#addText(2, workspace);
    this.#addText(3, caller);
    this.#addText(4, connection);
    this.#addText(5, module);
    this.#addText(6, run);
    this.#addNumber(7, status);
    this.#addNumber(8, status === undefined ? statusClass : Math.floor(status / 100));
  }

  /** From another's `toBytes`. */
  addBytes(terms: Buffer): void {
    for (let at = 0; at < terms.length; at += 4) this.#hashes.add(terms.readInt32LE(at));
  }

  toBytes(): Buffer {
    const bytes = Buffer.allocUnsafe(4 * this.size);
    let at = 0;
    for (const hash of this.#hashes) at = bytes.writeInt32LE(hash, at);
    return bytes;
  }

  #addText(field: number, value: string | undefined): void {
    if (typeof value !== "string") return;
    let hash = step(FNV_BASIS, field);
    for (let index = 0; index < value.length; index++) hash = step(hash, value.charCodeAt(index));
    this.#hashes.add(hash);
  }

  #addNumber(field: number, value: number | undefined): void {
    if (value !== undefined) this.#hashes.add(step(step(FNV_BASIS, field), value));
  }
}

/** Says whether terms may be those of a record with all these fields. It is never wrong when it says no. */
export function seekerOf(wanted: Searchable): (terms: Buffer) => boolean {
  const own = new Terms();
  own.add(wanted);
  const bytes = own.toBytes();
  const each = Array.from({ length: own.size }, (_, index) => bytes.subarray(4 * index, 4 * index + 4));
  return (terms) => each.every((term) => terms.includes(term));
}

function step(hash: number, value: number): number {
  return Math.imul(hash ^ value, FNV_PRIME);
}
