/** What the configuration holds of a workflow. */
import type { Named, Owner } from "../config/documents.ts";
import type { Effect } from "../module/declaration.ts";
import type { Trigger } from "./format.ts";

/** By argument, the values or patterns that it may take. */
export type Reach = Readonly<Record<string, readonly string[]>>;

export interface ToolPermission {
  readonly tool: string;
  readonly effect: Effect;
  readonly reach: Reach;
  /** Of a custom module's tool: what it can touch whatever its arguments. */
  readonly through?: readonly string[];
}

/** To start with nobody asking. */
export type TriggerPermission =
  { readonly cron: string; readonly timezone: string } | { readonly webhook: string } | { readonly event: string };

/** One thing that a person approves. */
export type Permission = ToolPermission | TriggerPermission | { readonly workflow: string };

interface Version {
  readonly number: number;
  /** Of the blob that holds its text and its permissions. */
  readonly hash: string;
  readonly addedBy: string;
  readonly addedAt: string;
}

/** With what must be known of it before the blob is read. */
export interface CurrentVersion extends Version {
  readonly description?: string | undefined;
  readonly on?: readonly Trigger[] | undefined;
  readonly concurrency?: number | undefined;
}

export interface WorkflowDocument extends Named {
  readonly owner: Owner;
  readonly latest: CurrentVersion;
  /** The one that new runs get, and since when. */
  readonly active?: (CurrentVersion & { readonly since: string }) | undefined;
  /** Oldest first. */
  readonly earlier: readonly Version[];
}

export type WebhookDocument = Named & { readonly secret: string };

/** A workflow of the file that calls a remote MCP server whose tools are not known yet. */
export interface WaitingWorkflow {
  readonly workspace: string;
  readonly name: string;
  /** Holds its `WorkflowSource`. */
  readonly blob: string;
  readonly addedBy: string;
}
