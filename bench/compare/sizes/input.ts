import type { Client } from "../../../client/index.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { Stage } from "../../stage.ts";
import type { Servers } from "./servers.ts";

/** A `pcx up` that has seen no other input. */
export interface Subject {
  readonly stage: Stage;
  readonly servers: Servers;
  readonly owner: Client;
  readonly gateway: string;
  /** Saves its pcx.yaml again, with these keys alone. */
  edit(config: object): void;
}

export type Job = (round: number) => Promise<unknown>;

export interface Input {
  readonly title: string;
  readonly usual: number;
  readonly unit: string;
  /** Keys of pcx.yaml that count only at the start. */
  readonly settings?: object;
  /** What this does is not timed. The job is, and fails unless all of it was done. */
  prepare(subject: Subject, size: number): Job | Promise<Job>;
}

export function times<T>(count: number, make: (at: number) => T): T[] {
  return Array.from({ length: count }, (_, at) => make(at));
}

export function expectSame(found: unknown, expected: unknown): void {
  if (found !== expected) throw new PcxError("internal", `the job gave ${found} in place of ${expected}`);
}
