import type { Tier } from "../../../proto/fleet/report.ts";
import type { RunningModule } from "../../../proto/module/call.ts";
import type { Grants } from "../../../proto/module/grants.ts";

/** A module that ships with pcx. The command line lists them, since a host imports none. */
export interface BuiltIn {
  readonly runsOn: Tier;
  /** What it is given until the configuration says otherwise. */
  readonly grants: Grants;
  /** The host takes its declaration from this, and calls it only if it runs on the host. */
  load(): Promise<RunningModule>;
}

export type BuiltIns = ReadonlyMap<string, BuiltIn>;
