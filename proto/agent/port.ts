import { randomBytes } from "node:crypto";
import type { Owner } from "../config/documents.ts";
import type { JsonObject } from "../module/json.ts";
import type { AgentSpec } from "./spec.ts";

const END_OF_TIME = 36 ** 9 - 1;

export interface AgentView {
  readonly name: string;
  readonly owner: Owner;
  readonly status: "active" | "unapproved";
  readonly description?: string | undefined;
  readonly definition?: AgentSpec | undefined;
  /** The request that waits for a person. */
  readonly approval?: string | undefined;
}

export interface TurnRequest {
  readonly agent: string;
  readonly message: string;
  readonly conversation?: string | undefined;
}

export interface TurnReply {
  readonly conversation: string;
  readonly text: string;
  readonly steps: number;
  readonly tokens: number;
}

export interface ConversationName {
  readonly agent: string;
  readonly conversation: string;
}

export interface ConversationView extends ConversationName {
  readonly startedBy: string;
  readonly updatedAt: string;
  /** Of its last turn. */
  readonly status: "running" | "succeeded" | "failed" | "cancelled" | "outcome_unknown";
  readonly error?: string | undefined;
}

/** One thing that was said or done. A `note` is pcx's own, and is not shown to the model. */
export interface Entry {
  readonly number: number;
  readonly at: string;
  readonly role: "user" | "assistant" | "tool" | "note";
  readonly text: string;
  readonly calls?: readonly { readonly tool: string; readonly arguments: string }[] | undefined;
  readonly tool?: string | undefined;
  readonly failed?: boolean | undefined;
  readonly approval?: string | undefined;
  /** Of a note, how the turn before it ended. Of a failed call, `outcome_unknown` if it may have taken effect. */
  readonly status?: "failed" | "cancelled" | "outcome_unknown" | undefined;
}

export interface Transcript extends ConversationView {
  readonly entries: readonly Entry[];
  /** There are entries after these. */
  readonly more: boolean;
}

/** What the host lets the agent, team and chief modules do for one call, with the rights of that call's sender. */
export interface AgentPort {
  put(agent: string, spec: AgentSpec): Promise<AgentView>;
  get(agent: string): Promise<AgentView>;
  list(): Promise<AgentView[]>;
  remove(agent: string): Promise<void>;
  ask(ask: TurnRequest): Promise<TurnReply>;
  /** One call as an agent that the sender may start, checked against that agent's own rights. */
  callAs<Reply = JsonObject>(agent: string, tool: string, input: JsonObject): Promise<Reply>;
  conversations(agent: string, after: string | undefined): Promise<{ items: ConversationView[]; next?: string }>;
  read(name: ConversationName, after: number, waitMs: number): Promise<Transcript>;
  stop(name: ConversationName): Promise<void>;
}

/** Newer names sort first. */
export function newConversationName(): string {
  return `c-${(END_OF_TIME - Date.now()).toString(36)}${randomBytes(4).toString("hex")}`;
}
