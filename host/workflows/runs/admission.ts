import type { World } from "./deps.ts";
import type { RunHead } from "./state.ts";

interface Line {
  readonly workflow: Pick<RunHead, "workspace" | "workflow">;
  readonly begun: Set<string>;
  /** First come first. */
  pending: Set<string>;
}

/** Holds runs back while their workflow is paused, or has as many under way as it may. */
export class Admission {
  readonly #world: World;
  readonly #begin: (runId: string) => void;
  readonly #lines = new Map<string, Line>();
  readonly #lineOf = new Map<string, string>();
  /** Lanes that are being read, whose runs are not all counted yet. */
  #uncounted = 0;

  constructor(world: World, begin: (runId: string) => void) {
    this.#world = world;
    this.#begin = begin;
  }

  /** Says whether a pending run may begin at once. If not, it is begun later. */
  enter({ id, workspace, workflow, dry }: RunHead, hasBegun: boolean): boolean {
    if (dry) return true;
    const name = `${workspace}/${workflow}`;
    const line = this.#lines.get(name) ?? { workflow: { workspace, workflow }, begun: new Set(), pending: new Set() };
    this.#lines.set(name, line);
    this.#lineOf.set(id, name);
    const begins = hasBegun || line.begun.has(id) || (line.pending.size === 0 && this.#hasRoom(line));
    (begins ? line.begun : line.pending).add(id);
    return begins;
  }

  leave(runId: string): void {
    const name = this.#lineOf.get(runId) ?? "";
    const line = this.#lines.get(name);
    if (!line) return;
    this.#lineOf.delete(runId);
    line.begun.delete(runId);
    line.pending.delete(runId);
    this.#advance(line);
    if (line.begun.size + line.pending.size === 0) this.#lines.delete(name);
  }

  async whileCounting(count: () => Promise<void>): Promise<void> {
    this.#uncounted++;
    try {
      await count();
    } finally {
      this.#uncounted--;
      for (const line of this.#lines.values()) line.pending = new Set([...line.pending].sort());
      this.reconsider();
    }
  }

  /** Call when the configuration has changed. */
  reconsider(): void {
    for (const line of this.#lines.values()) this.#advance(line);
  }

  #hasRoom({ workflow, begun }: Line): boolean {
    return this.#world.mayBegin(workflow, this.#uncounted > 0 ? Number.MAX_SAFE_INTEGER : begun.size);
  }

  #advance(line: Line): void {
    for (const id of line.pending) {
      if (!this.#hasRoom(line)) return;
      line.pending.delete(id);
      line.begun.add(id);
      this.#begin(id);
    }
  }
}
