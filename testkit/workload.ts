/** Steady work of several kinds, through a load balancer that can take a process out as an operator's would. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";

const PAUSE_MS = 200;

/** Takes its targets in turn, and never sends a request twice. */
export class Balancer<Target> {
  readonly #open = new Map<Target, Set<Promise<unknown>>>();
  #turn = 0;

  constructor(targets: readonly Target[]) {
    for (const target of targets) this.add(target);
  }

  add(target: Target): void {
    this.#open.set(target, new Set());
  }

  /** Resolves once the target's open requests have ended. */
  async remove(target: Target): Promise<void> {
    const open = this.#open.get(target) ?? [];
    this.#open.delete(target);
    await Promise.allSettled(open);
  }

  send<T>(request: (target: Target) => Promise<T>): Promise<T> {
    const [target, open] = [...this.#open][this.#turn++ % this.#open.size] as [Target, Set<Promise<unknown>>];
    const reply = request(target);
    open.add(reply);
    return reply.finally(() => open.delete(reply));
  }
}

export interface Workload<Kind extends string> {
  /** Resolves once each kind has been tried this many more times. */
  rounds(count: number): Promise<void>;
  /** Resolves with what each try of each kind gave, and with every failure. */
  stop(): Promise<{ results: Record<Kind, unknown[]>; failures: string[] }>;
}

/** Each kind runs again and again, one try at a time, and is given the try's number. */
export function startWorkload<Kind extends string>(
  kinds: Record<Kind, (n: number) => Promise<unknown>>,
): Workload<Kind> {
  const failures: string[] = [];
  const loops = (Object.keys(kinds) as Kind[]).map((kind) => ({ kind, tries: 0, results: [] as unknown[] }));
  let stopped = false;
  const running = loops.map(async (loop) => {
    for (; !stopped; loop.tries++) {
      await kinds[loop.kind](loop.tries).then(
        (result) => loop.results.push(result),
        (error: unknown) => failures.push(`${new Date().toISOString()} ${loop.kind} ${loop.tries}: ${error}`),
      );
      await sleep(PAUSE_MS);
    }
  });
  const stop: Workload<Kind>["stop"] = async () => {
    stopped = true;
    await Promise.all(running);
    const results = Object.fromEntries(loops.map(({ kind, results }) => [kind, results]));
    return { results: results as Record<Kind, unknown[]>, failures };
  };
  // So that a test which ends early still says what failed.
  onTestFinished(async () => expect((await stop()).failures).toEqual([]));
  return {
    stop,
    async rounds(count) {
      for (const [loop, until] of loops.map((loop) => [loop, loop.tries + count] as const))
        while (loop.tries < until && !stopped) await sleep(PAUSE_MS);
    },
  };
}
