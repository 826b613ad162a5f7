import type { Masker } from "./masker.ts";
import { MAX_UNHELD_BYTES } from "./scanner.ts";

export class SecretFound extends Error {}

/** One form of a body: as it was sent, or after a coding has been undone. */
interface Layer {
  scannedBytes: number;
  /** The ending so far that could begin a secret. */
  opening: Buffer;
}

/** Keeps each compressed chunk until nothing that it decodes to can be part of a secret. */
export class Quarantine {
  readonly #masker: Masker;
  readonly #layers: Layer[] = [];
  /** `reach` is how far the chunks up to this one decode, in each layer. */
  readonly #held: { chunk: Buffer; reach: number[] }[] = [];
  #heldBytes = 0;

  constructor(masker: Masker) {
    this.#masker = masker;
  }

  get heldBytes(): number {
    return this.#heldBytes;
  }

  /** Whether what is held could give away no more of a secret than a plain stream may. */
  get holdsLittle(): boolean {
    return this.#layers.every(({ opening }) => opening.length <= MAX_UNHELD_BYTES);
  }

  /** Passes one layer's chunks on, and throws `SecretFound` at a secret. */
  async *scan(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    const layer: Layer = { scannedBytes: 0, opening: Buffer.alloc(0) };
    this.#layers.push(layer);
    for await (const chunk of chunks) {
      const seen = layer.opening.length > 0 ? Buffer.concat([layer.opening, chunk]) : chunk;
      if (this.#masker.find(seen).length > 0) throw new SecretFound();
      layer.scannedBytes += chunk.length;
      layer.opening = seen.subarray(seen.length - this.#masker.openEnding(seen));
      yield chunk;
    }
  }

  /** Takes a chunk that every layer has scanned, and returns those that may now leave. */
  admit(chunk: Buffer): Buffer[] {
    this.#held.push({ chunk, reach: this.#layers.map(({ scannedBytes }) => scannedBytes) });
    this.#heldBytes += chunk.length;
    const firstInDoubt = this.#held.findIndex(({ reach }) =>
      this.#layers.some(({ scannedBytes, opening }, at) => (reach[at] as number) > scannedBytes - opening.length),
    );
    return this.release(firstInDoubt < 0 ? undefined : firstInDoubt);
  }

  release(count = this.#held.length): Buffer[] {
    const chunks = this.#held.splice(0, count).map(({ chunk }) => chunk);
    for (const { length } of chunks) this.#heldBytes -= length;
    return chunks;
  }
}
