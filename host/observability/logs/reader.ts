import type { LogName, Logs, StoredBatch } from "../../../mesh/mesh.ts";

const BATCHES_A_READ = 32;

export type Order = "newest" | "oldest";

/** The next batch to read, or the nearest beyond it; and how many of that batch's lines were read already. */
export type ReadPosition = [position: number, linesRead: number];

/** Walks one log's batches in one direction. */
export class LogReader {
  place: ReadPosition;
  readonly #logs: Pick<Logs, "read">;
  readonly name: LogName;
  readonly #order: Order;
  #ahead: StoredBatch[] = [];
  #ended = false;

  constructor(logs: Pick<Logs, "read">, name: LogName, order: Order, place: ReadPosition) {
    this.#logs = logs;
    this.name = name;
    this.#order = order;
    this.place = place;
  }

  async peek(): Promise<StoredBatch | undefined> {
    if (this.#ahead.length === 0 && !this.#ended) {
      const [position] = this.place;
      const limit = BATCHES_A_READ;
      this.#ahead = await this.#logs.read(
        this.name,
        this.#order === "oldest"
          ? { order: "oldest", after: position - 1, limit }
          : { order: "newest", before: position + 1, limit },
      );
      this.#ended = this.#ahead.length === 0;
    }
    const [batch] = this.#ahead;
    if (batch && batch.position !== this.place[0]) this.place = [batch.position, 0];
    return batch;
  }

  /** Steps past the batch that `peek` gave. */
  advance(): void {
    this.#ahead.shift();
    this.place = [this.place[0] + (this.#order === "oldest" ? 1 : -1), 0];
  }
}
