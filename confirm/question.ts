/** The question that a `confirm` rule puts to a person, as it is stored. */
import type { Approval } from "../proto/api/approvals.ts";
import type { HeldRequest } from "../proto/api/held-request.ts";

/** All that is not sealed, and so nothing of the body, the headers or the query's values. */
export interface Question extends Omit<Approval, "added" | "removed" | "detail"> {
  /** While it is pending, the time to answer by. After that, when the answer stops counting. */
  readonly expiresAt: string;
  /** Of the key that made its fingerprint and sealed its content. */
  readonly keyId: string;
  readonly run?: string | undefined;
}

/** What the approver reads. */
export type Content = Omit<HeldRequest, "body" | "escaped" | "omitted"> & { readonly body: Buffer };

/** A request or a tool call that a rule holds. */
export interface Asking extends Pick<Question, "workspace" | "subject" | "approvers"> {
  readonly kind: "request" | "call";
  readonly tokenId: string | undefined;
  /** One line, which is not sealed. */
  readonly summary: string;
  readonly content: Content;
  /** All that makes it this request and no other, besides who asks and who may decide. */
  readonly identity: string;
  /** A workflow's step asks, which waits in its run and has one question at a time. */
  readonly isStep: boolean;
}

export function isUnspentYes({ status, usedAt }: Question): boolean {
  return status === "approved" && usedAt === undefined;
}

export function isOpen(question: Question): boolean {
  return question.status === "pending" || isUnspentYes(question);
}

export function isNo({ status }: Question): boolean {
  return status === "rejected" || status === "withdrawn";
}

/** Whether a repeat of its request gets this question or its answer, and so asks no new one. */
export function stands(question: Question): boolean {
  return isOpen(question) || (isNo(question) && !isPast(question));
}

export function isPast({ expiresAt }: Pick<Question, "expiresAt">): boolean {
  return Date.parse(expiresAt) <= Date.now();
}

export function asApproval({ keyId: _keyId, run: _run, ...shown }: Question): Approval {
  return { ...shown, added: [], removed: [] };
}
