import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { coalesce } from "../../../mesh/pacing.ts";
import { KiB, MiB, SECOND } from "../../../proto/units.ts";

const PS = { env: {}, timeout: 10 * SECOND, maxBuffer: 16 * MiB };

export interface Usage {
  readonly processes: number;
  /** With the pages that they share with others, which `ps` does not tell apart. */
  readonly residentBytes: number;
}

/** What groups of processes use. Jobs that ask at the same time share one run of `ps`. */
export class Census {
  #byGroup = new Map<number, Usage>();
  readonly #take: () => Promise<void>;

  constructor(column: "pgid" | "jid") {
    this.#take = coalesce(async () => {
      const { stdout } = await promisify(execFile)("/bin/ps", ["-A", "-o", `${column}=`, "-o", "rss="], PS);
      this.#byGroup = new Map();
      for (const [, group, kibibytes] of stdout.matchAll(/^ *(\d+) +(\d+) *$/gm)) {
        const { processes, residentBytes } = this.#usageOf(Number(group));
        const more = { processes: processes + 1, residentBytes: residentBytes + Number(kibibytes) * KiB };
        this.#byGroup.set(Number(group), more);
      }
    });
  }

  async read(group: number): Promise<Usage> {
    await this.#take();
    return this.#usageOf(group);
  }

  #usageOf(group: number): Usage {
    return this.#byGroup.get(group) ?? { processes: 0, residentBytes: 0 };
  }
}
