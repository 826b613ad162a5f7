import { KiB } from "../../../proto/units.ts";
import type { Bounds, Sandbox } from "../sandbox.ts";
import { fieldOf, statusOf } from "./proc.ts";

/** Keeps one job to its limits of memory and processes. */
export interface ResourceMeter {
  /** Resolves once the job may start. */
  readonly ready: Promise<unknown>;
  /** The bound that the job has passed, now or earlier. */
  exceeded(): "memoryBytes" | "processes" | undefined;
  /** Once its processes are gone. */
  close(): Promise<void>;
}

export interface Metering {
  readonly name: Sandbox["boundedBy"];
  readonly everyMs: number;
  start(leader: number, members: () => number[], bounds: Bounds): ResourceMeter;
}

/** Where no cgroup is writable. A job can overshoot by what it takes between two readings. */
export const polling: Metering = {
  name: "polling",
  everyMs: 20,
  start: (_leader, members, bounds) => ({
    ready: Promise.resolve(),
    exceeded() {
      const statuses = members().map(statusOf);
      const total = (name: string): number => statuses.reduce((sum, status) => sum + fieldOf(status, name), 0);
      if (total("Threads") > bounds.processes) return "processes";
      const memoryBytes = (total("RssAnon") + total("RssShmem") + total("VmSwap")) * KiB;
      return memoryBytes > bounds.memoryBytes ? "memoryBytes" : undefined;
    },
    close: async () => {},
  }),
};
