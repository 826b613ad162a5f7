/** What the harness did, and what the fleet told it. Times are milliseconds of the one clock that all share. */
import type { Name, Tier } from "./fleet/names.ts";

export interface Period {
  readonly from: number;
  readonly to: number;
}

/** A fault on one machine. `to` is infinite while it lasts. */
export interface MachineFault {
  readonly machine: Name;
  readonly state: "down" | "cut" | "full" | "starved" | "slow";
  readonly from: number;
  to: number;
}

/** Calls sent through one host at the same moment. `to` is infinite until all have ended. */
export interface Round {
  readonly host: Name;
  /** Whether they write to the store, and so need the leader of a stream. */
  readonly writes: boolean;
  readonly from: number;
  to: number;
  failure?: string | undefined;
}

/** A piece of work through one gateway. */
export interface Attempt extends Period {
  readonly gateway: Name;
  readonly failure?: string | undefined;
}

export interface Recovery {
  readonly faults: string;
  readonly at: number;
  /** Whether the fleet lacked one process and no more. */
  readonly isOneLoss: boolean;
  /** The tier of that one process. */
  readonly lost?: Tier | undefined;
  /** From the fault until calls that write nothing worked again with it still in force. Infinite if they never did. */
  readonly resumedMs?: number;
  /** The same for calls that write. */
  readonly writesResumedMs?: number;
  /** From the repair until the fleet was whole and tool calls worked. */
  readonly wholeMs?: number;
  /** The sort of trouble that the repair ended. */
  readonly repaired?: string;
}

export class History {
  readonly machineFaults: MachineFault[] = [];
  readonly recoveries: Recovery[] = [];
  readonly rounds: Round[] = [];
  served = 0;
  readonly failedRequests: Attempt[] = [];
  /** Intercepted tunnels, gRPC streams, and requests that need the rotating key. */
  readonly attempts: Record<"tunnels" | "streams" | "keyed", Attempt[]> = { tunnels: [], streams: [], keyed: [] };
  /** `servedAgainMs` runs from the end of the pause, and is infinite if the gateway never caught up. */
  readonly pauses: { gateway: Name; requests: number; servedAgainMs: number }[] = [];
  /** Each 403. */
  readonly refusals: (Period & { gateway: Name; requestId: string })[] = [];
  /** The numbers of the changes that were acknowledged. */
  readonly changes: number[] = [];
  /** The keys that `memory.put` acknowledged. */
  readonly memories: string[] = [];
  /** The runs whose start was acknowledged. */
  readonly runs: string[] = [];
  /** What steps were shown to have returned, while their runs were still open. */
  readonly results: { run: string; step: string; output: unknown }[] = [];
  /** When a person first said yes to a run, whether or not that was acknowledged. */
  readonly approvals: Record<string, number> = {};
  /** The decisions that were acknowledged. */
  readonly decisions: { run: string; approved: boolean }[] = [];

  /** By body: the one question about each payment that a person said yes to, whether or not that was acknowledged. */
  readonly payments: Record<string, { approval: string; approvedAt: number }> = {};
  /** The copies of payments that got 403. */
  unpaidCopies = 0;

  /** Returns what notes its end. */
  afflict(machine: Name, state: MachineFault["state"]): () => void {
    const affliction = { machine, state, from: Date.now(), to: Infinity };
    this.machineFaults.push(affliction);
    return () => (affliction.to = Date.now());
  }

  was(machine: Name, state: MachineFault["state"], { from, to }: Period): boolean {
    return this.machineFaults.some(
      (each) => each.machine === machine && each.state === state && each.from <= to && from <= each.to,
    );
  }
}
