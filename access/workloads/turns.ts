import { FairQueue } from "../../platform/fair-queue.ts";

/** Runs a few jobs at a time. Senders take turns, so one with a long backlog delays another by little. */
export class Turns {
  readonly #waiting = new FairQueue<() => void>();
  #free: number;

  constructor(atOnce: number) {
    this.#free = atOnce;
  }

  async run<T>(sender: string, job: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((start) => this.#waiting.add(start, sender));
    try {
      return await job();
    } finally {
      const next = this.#waiting.shift();
      // In a later turn of the event loop, or jobs that fail at once would run back to back and hold up requests.
      if (next) setImmediate(next);
      else this.#free++;
    }
  }
}
