/** The fields that the forms for connections and callers share. */
import type { ConfirmRule } from "../../proto/config/connection.ts";
import type { Budget } from "../../proto/models/spec.ts";
import { type InputField, type ListField, NUMBER } from "../forms/fields.ts";

/** A `confirm` rule on one line: `POST /v1/refunds`, or `POST /v1/refunds by finance, ada`. */
export function confirmLine(written: ConfirmRule): string {
  const { rule, approvers } = typeof written === "string" ? { rule: written, approvers: undefined } : written;
  return approvers ? `${rule} by ${approvers.join(", ")}` : rule;
}

export function parseConfirmLine(line: string): ConfirmRule {
  const [, rule, names] = /^(\S+\s+\S+)\s+by\s+(.+)$/.exec(line) ?? [];
  return rule && names ? { rule, approvers: names.split(",").map((name) => name.trim()) } : line;
}

export const NAME: InputField = {
  path: "name",
  label: "Name",
  required: true,
  hint: "Letters, digits, '.', '_' or '-'.",
};

export function limitFields(path: string): InputField[] {
  return [
    { path: `${path}.rate`, label: "Rate", hint: "Such as 80/s or 600/min." },
    { path: `${path}.concurrency`, label: "Requests open at once", codec: NUMBER },
    { path: `${path}.queue`, label: "Wait for a turn", placeholder: "1s" },
    { path: `${path}.connect`, label: "Time to connect", placeholder: "10s" },
    { path: `${path}.timeout`, label: "Wait for a reply", placeholder: "10min" },
    { path: `${path}.idle`, label: "Longest silence", placeholder: "10min" },
  ];
}

export const BUDGET: ListField = {
  path: "budget",
  label: "Budgets",
  hint: "What may be spent on models in a calendar period, in UTC. All must hold.",
  addLabel: "Add a budget",
  columns: [
    { path: "usd", label: "US dollars", codec: NUMBER },
    { path: "tokens", label: "Tokens", codec: NUMBER },
    { path: "per", label: "Per", control: { month: "month", day: "day", hour: "hour" } },
  ],
  toRows: (budget: Budget | Budget[]) => [budget].flat(),
  fromRows: (rows) => rows,
};
