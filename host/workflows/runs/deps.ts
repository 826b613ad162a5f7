import type { Approval } from "../../../proto/api/approvals.ts";
import type { PcxError } from "../../../proto/failure.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import type { Permission } from "../../../proto/workflow/documents.ts";
import type { Party } from "../../core/auth/principal.ts";
import type { Chain, Hop } from "../../core/calls/chain.ts";
import type { Loaded } from "../versions/library.ts";
import type { Command } from "./commands.ts";
import type { Journal } from "./journal.ts";
import type { RunHead } from "./state.ts";

/** All that lies outside one run. */
export interface World {
  load(head: RunHead): Promise<Loaded>;
  call(chain: Chain, hop: Hop): Promise<JsonObject>;
  isRepeatable(workspace: string, tool: string): Promise<boolean>;
  /** Why the run may not use this permission now. */
  barTo(head: RunHead, permission: Permission | undefined): PcxError | undefined;
  /** Whoever asked for a dry run. */
  askerOf(head: RunHead): Party;
  /** A run of another workflow, not yet started, if that one asks for no more than `asked`. */
  prepareChild(
    parent: RunHead,
    workflow: string,
    asked: readonly Permission[],
  ): Promise<{ head: RunHead; version: Loaded }>;
  /** Whether a pending run may begin, when this many others of its workflow have. */
  mayBegin(head: Pick<RunHead, "workspace" | "workflow">, begun: number): boolean;
  send(command: Command): Promise<void>;
  /** Lists a question while it is pending, and no longer. */
  post(question: Approval): Promise<void>;
  summarize(journal: Journal): Promise<void>;
  /** This host is stopping, and begins no more calls. */
  isDraining(): boolean;
  /** How long a run is kept once it has ended. */
  retentionMs(): number;
}
