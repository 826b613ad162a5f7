import type { QuestionStore } from "../../../confirm/question-store.ts";
import type { Approval } from "../../../proto/api/approvals.ts";
import type { BuiltInEvent } from "../../../proto/events.ts";
import type { PcxError } from "../../../proto/failure.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import type { Status } from "../../../proto/workflow/api.ts";
import type { Permission } from "../../../proto/workflow/documents.ts";
import type { Principal } from "../../core/auth/principal.ts";
import type { CallChain, ChainedCall } from "../../core/calls/chain.ts";
import type { LoadedWorkflow } from "../versions/library.ts";
import type { RunCommand } from "./commands.ts";
import type { Journal } from "./journal.ts";
import type { RunHead } from "./state.ts";

/** What a run needs from the rest of the host. */
export interface RunDeps {
  load(head: RunHead): Promise<LoadedWorkflow>;
  call(chain: CallChain, call: ChainedCall): Promise<JsonObject>;
  /** For how long the call does no harm if it is sent again with the same idempotency key. Undefined if unknown. */
  repeatableForMs(workspace: string, tool: string, input: JsonObject): Promise<number | undefined>;
  /** Why the run may not use this permission now. */
  whyRevoked(head: RunHead, permission: Permission | undefined): PcxError | undefined;
  /** Whoever asked for a dry run. */
  dryRunPrincipalOf(head: RunHead): Principal;
  /** A run of another workflow, not yet started, if that one asks for no more than `asked`. */
  prepareChild(
    parent: RunHead,
    workflow: string,
    asked: readonly Permission[],
  ): Promise<{ head: RunHead; version: LoadedWorkflow }>;
  /** Whether a pending run may begin, when this many others of its workflow have. */
  mayBegin(head: Pick<RunHead, "workspace" | "workflow">, begun: number): boolean;
  send(command: RunCommand): Promise<void>;
  /** Lists a question while it is pending, and no longer. */
  post(question: Approval): Promise<void>;
  publish(event: BuiltInEvent): Promise<void>;
  /** Counts a real run that has just ended. */
  countEnded(status: Status): void;
  readonly heldRequests: QuestionStore;
  summarize(journal: Journal): Promise<void>;
  /** This host is stopping, and begins no more calls. */
  isDraining(): boolean;
  /** How long a run is kept once it has ended. */
  retentionMs(): number;
}
