import type { Stage } from "../stage.ts";

/** What a suite is given. This process, and all that it starts unpinned, keep off `core`. */
export interface Setting {
  /** Cleared when the suite ends. */
  readonly stage: Stage;
  /** For what is being measured. */
  readonly core: number;
  readonly rounds: number;
  /** Of each round. */
  readonly seconds: number;
  /** The file for the chart of CPU per request. */
  readonly chart?: string | undefined;
}

/** Prints its figures with report.ts. To add one, list it in main.ts. */
export type Suite = (setting: Setting) => Promise<void>;
