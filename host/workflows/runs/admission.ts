import type { RunDeps } from "./deps.ts";
import type { RunHead } from "./state.ts";

interface Queue {
  readonly workflow: Pick<RunHead, "workspace" | "workflow">;
  readonly begun: Set<string>;
  /** First come first. */
  pending: Set<string>;
}

/** Holds runs back while their workflow is paused, or has as many under way as it may. */
export class Admission {
  readonly #deps: RunDeps;
  readonly #begin: (runId: string) => void;
  readonly #queues = new Map<string, Queue>();
  readonly #queueOf = new Map<string, string>();
  /** Shards that are being read, whose runs are not all counted yet. */
  #uncounted = 0;

  constructor(deps: RunDeps, begin: (runId: string) => void) {
    this.#deps = deps;
    this.#begin = begin;
  }

  /** Says whether a pending run may begin at once. If not, it is begun later. */
  enter({ id, workspace, workflow, dry }: RunHead, hasBegun: boolean): boolean {
    if (dry) return true;
    const name = `${workspace}/${workflow}`;
    const queue = this.#queues.get(name) ?? { workflow: { workspace, workflow }, begun: new Set(), pending: new Set() };
    this.#queues.set(name, queue);
    this.#queueOf.set(id, name);
    const begins = hasBegun || queue.begun.has(id) || (queue.pending.size === 0 && this.#hasRoom(queue));
    (begins ? queue.begun : queue.pending).add(id);
    return begins;
  }

  leave(runId: string): void {
    const name = this.#queueOf.get(runId) ?? "";
    const queue = this.#queues.get(name);
    if (!queue) return;
    this.#queueOf.delete(runId);
    queue.begun.delete(runId);
    queue.pending.delete(runId);
    this.#advance(queue);
    if (queue.begun.size + queue.pending.size === 0) this.#queues.delete(name);
  }

  async whileCounting(count: () => Promise<void>): Promise<void> {
    this.#uncounted++;
    try {
      await count();
    } finally {
      this.#uncounted--;
      for (const queue of this.#queues.values()) queue.pending = new Set([...queue.pending].sort());
      this.reconsider();
    }
  }

  /** Call when the configuration has changed. */
  reconsider(): void {
    for (const queue of this.#queues.values()) this.#advance(queue);
  }

  #hasRoom({ workflow, begun }: Queue): boolean {
    return this.#deps.mayBegin(workflow, this.#uncounted > 0 ? Number.MAX_SAFE_INTEGER : begun.size);
  }

  #advance(queue: Queue): void {
    for (const id of queue.pending) {
      if (!this.#hasRoom(queue)) return;
      queue.pending.delete(id);
      queue.begun.add(id);
      this.#begin(id);
    }
  }
}
