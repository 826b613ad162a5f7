const TURNOVER_MS = 100;

/** How many of a pool's connections came back from a request in about the last `TURNOVER_MS`. Older ones count for less. */
export class Turnover {
  #count = 0;
  #countedAt = 0;

  get count(): number {
    const now = performance.now();
    this.#count *= Math.exp((this.#countedAt - now) / TURNOVER_MS);
    this.#countedAt = now;
    return this.#count;
  }

  add(): void {
    this.#count = this.count + 1;
  }
}
