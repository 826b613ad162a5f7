/**
 * A workload has no stored token, so its token id is `wid_HASH:SUBJECT`. The hash names one entry of a caller's
 * `identities`, so any process can tell from the id alone whether an open request may go on.
 */
import { hash } from "node:crypto";

const PREFIX = "wid_";
const DIGITS = 24;
const ENTRY_ID_LENGTH = PREFIX.length + DIGITS;

export function entryIdOf(entry: unknown): string {
  return PREFIX + hash("sha256", JSON.stringify(entry)).slice(0, DIGITS);
}

export function workloadId(entryId: string, subject: string): string {
  return `${entryId}:${subject}`;
}

export function entryIdIn(tokenId: string): string {
  return tokenId.slice(0, ENTRY_ID_LENGTH);
}

/** Undefined for the id of any other token. */
export function subjectIn(tokenId: string | undefined): string | undefined {
  return tokenId?.startsWith(PREFIX) ? tokenId.slice(ENTRY_ID_LENGTH + 1) : undefined;
}
