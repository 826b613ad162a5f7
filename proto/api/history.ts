/** The audit log as a person reads it: newest first, and a large commit a page at a time. */
import { z } from "zod";
import { numeric } from "../fields.ts";
import { AuditEntry, Difference } from "./admin.ts";

const Search = z.string().max(200).optional();
const Limit = numeric(z.int().min(1).max(200)).optional().describe("Default: 50.");
const Total = z.number().describe("How many changes there are in all.");

export const HistoryQuery = z.strictObject({
  before: numeric(z.int().min(1)).optional().describe("The `next` of the page before."),
  author: Search.describe("Only authors whose name holds this, in any letter case."),
  caller: Search.describe("Only changes to the caller of this name, and to its tokens."),
  connection: Search.describe("Only changes to the connection of this name."),
  search: Search.describe("Only commits whose reason, or one of whose changes' names, holds this."),
  limit: Limit,
});
export type HistoryQuery = z.infer<typeof HistoryQuery>;

export const CommitSummary = AuditEntry.extend({
  total: Total,
  changes: z.array(Difference.omit({ before: true, after: true })).describe("The first few."),
});
export type CommitSummary = z.infer<typeof CommitSummary>;

export const HistoryPage = z.object({
  items: z.array(CommitSummary),
  next: z.number().optional().describe("Set if there may be more, even when this page is short."),
});
export type HistoryPage = z.infer<typeof HistoryPage>;

export const CommitQuery = z.strictObject({
  after: numeric(z.int().min(0)).optional().describe("The `next` of the page before."),
  search: Search.describe("Only changes whose name holds this, in any letter case."),
  limit: Limit,
});
export type CommitQuery = z.infer<typeof CommitQuery>;

export const CommitPage = AuditEntry.extend({ total: Total, next: z.number().optional() });
export type CommitPage = z.infer<typeof CommitPage>;
