/** The events that pcx itself publishes. They leave pcx in notices, so a payload holds no secret and no request's body. */
import { hash } from "node:crypto";
import type { Approval } from "./api/approvals.ts";

export const EVENT_NAMES = [
  "approval.requested",
  "approval.decided",
  "run.failed",
  "budget.low",
  "budget.spent",
  "connection.failing",
] as const;
export type EventName = (typeof EVENT_NAMES)[number];

/** Of a comment or a warning in a payload. */
export const MAX_EVENT_TEXT_LENGTH = 500;
const MAX_ASKERS = 10;

const APPROVAL = { id: "string", kind: "string", subject: "string", askedBy: "array", askedAt: "string" } as const;
const BUDGET = {
  kind: "string",
  name: "string",
  per: "string",
  period: "string",
  unit: "string",
  limit: "number",
  spent: "number",
} as const;

/** Each payload's fields, with their types in JSON Schema. Every field is always there, empty if it does not apply. */
export const PAYLOAD_FIELDS = {
  "approval.requested": { ...APPROVAL, expiresAt: "string" },
  "approval.decided": { ...APPROVAL, status: "string", decidedBy: "string", comment: "string" },
  "run.failed": {
    id: "string",
    workflow: "string",
    status: "string",
    step: "string",
    code: "string",
    parent: "string",
  },
  "budget.low": BUDGET,
  "budget.spent": BUDGET,
  "connection.failing": { connection: "string", cause: "string", detail: "string" },
} as const satisfies Record<EventName, object>;

type TypeOf<Name> = Name extends "string" ? string : Name extends "number" ? number : string[];
type Values<Fields> = { readonly [Field in keyof Fields]: TypeOf<Fields[Field]> };
type Payload<Name extends EventName> = Values<(typeof PAYLOAD_FIELDS)[Name]>;

interface EventOf<Name extends EventName> {
  /** The same for every report of one fact, from whichever process. */
  readonly id: string;
  readonly name: Name;
  readonly workspace: string;
  readonly at: string;
  readonly payload: Payload<Name>;
  /** The run that it came from, by which loops are found. */
  readonly run?: string | undefined;
}
export type BuiltInEvent<Name extends EventName = EventName> = { [Each in Name]: EventOf<Each> }[Name];

export function isEventName(name: string): name is EventName {
  return (EVENT_NAMES as readonly string[]).includes(name);
}

/** A fact is known by `parts` and by `since`, an ISO time that is the same whoever reports it. */
export function eventId(since: string, ...parts: readonly (string | number)[]): string {
  const day = since.slice(0, "2027-01-31".length).replaceAll("-", "");
  return `evt_${day}_${hash("sha256", JSON.stringify([since, ...parts])).slice(0, 20)}`;
}

/** As 20270131. */
export function dayOfEvent(id: string): string {
  return id.split("_")[1] as string;
}

function aboutApproval({ id, kind, subject, askedBy, askedAt }: Approval): Values<typeof APPROVAL> {
  return { id, kind, subject, askedBy: askedBy.slice(0, MAX_ASKERS), askedAt };
}

export function approvalRequested(approval: Approval, run?: string): BuiltInEvent<"approval.requested"> {
  const { id, workspace, askedAt: at, expiresAt = "" } = approval;
  const name = "approval.requested";
  const payload = { ...aboutApproval(approval), expiresAt };
  return { id: eventId(at, name, workspace, id), name, workspace, at, payload, run };
}

export function approvalDecided(approval: Approval): BuiltInEvent<"approval.decided"> {
  const { id, workspace, status, decidedBy = "", decidedAt: at = "", comment = "" } = approval;
  const name = "approval.decided";
  const payload = { ...aboutApproval(approval), status, decidedBy, comment: comment.slice(0, MAX_EVENT_TEXT_LENGTH) };
  return { id: eventId(at, name, workspace, id, decidedBy), name, workspace, at, payload };
}
