/** What budgets have spent, as hosts keep it in the `usage` bucket and gateways read it. A stored format. */
import type { Period } from "./spec.ts";

const SHARDS = 32;

export type Amount = [tokens: number, usd: number];

/** For each meter, the last of its records that a shard has counted, and that record's day. */
export type Marks = Record<string, [serial: number, day: string]>;

export interface SpendShard {
  readonly marks: Marks;
  /** By account, and then by period. */
  readonly accounts: Record<string, Record<string, Amount>>;
}

/** How far hosts have read the usage log. */
export interface UsageCursor {
  readonly storeId: string;
  readonly position: number;
  /** By a spend shard's key, something that changes when the shard does. */
  readonly stamps: Readonly<Record<string, string>>;
}

export const CURSOR_KEY = "cursor";

/** Whoever can have a budget. */
export function accountOf(kind: "caller" | "connection", workspace: string, name: string): string {
  return `${kind}/${workspace}/${name}`;
}

/** FNV-1a. */
export function shardOf(name: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  return (hash >>> 16) % SHARDS;
}

export function spendKeyOf(account: string): string {
  return `spend/${shardOf(account)}`;
}

const PERIOD_LENGTHS = { hour: "2027-01-31T09".length, day: "2027-01-31".length, month: "2027-01".length };

/** A period is named by the start of the ISO times within it. */
export function periodOf(time: string, period: Period): string {
  return time.slice(0, PERIOD_LENGTHS[period]);
}
