// The checks and errors that both implementations of the mesh share.
import { hash } from "node:crypto";
import { PcxError } from "../proto/failure.ts";
import { DAY, formatDuration, MiB } from "../proto/units.ts";
import { encodeJson } from "./format.ts";
import { type Commit, type KeyPage, MAX_COMMIT_BYTES, type Retention } from "./mesh.ts";

export const MAX_KEY_BYTES = 1024;

/** A page of commits or batches ends once it is this large. */
export const PAGE_BYTES = 8 * MiB;

/** Until `retain` says otherwise. */
export const DEFAULT_RETENTION: Retention = { maxAgeMs: 7 * DAY, maxBytes: 512 * MiB };

export function checkSize(what: string, bytes: Uint8Array, limit: number): void {
  if (bytes.length > limit) throw tooLarge(what, bytes.length, limit);
}

export function tooLarge(what: string, bytes: number, limit: number): PcxError {
  return new PcxError("too_large", `${what} is ${bytes} bytes, and the limit is ${limit}; send less at a time`);
}

export function checkKey(key: string): void {
  if (key === "" || /\p{Surrogate}/u.test(key))
    throw new PcxError("invalid", "a key must be valid text, and not empty");
  checkSize("the key", Buffer.from(key), MAX_KEY_BYTES);
}

export function checkKeyPage({ prefix, after }: KeyPage): void {
  if (after) checkKey(after);
  if (prefix) checkPrefix(prefix);
}

export function checkPrefix(prefix: string): void {
  checkKey(prefix);
  if (!prefix.endsWith("/")) throw new PcxError("invalid", `the key prefix ${JSON.stringify(prefix)} must end in /`);
}

export function checkRetention({ maxAgeMs, maxBytes }: Retention): void {
  if (!(maxAgeMs > 0 && maxBytes > 0)) throw new PcxError("invalid", "a log's age and size limits must be above 0");
}

export function encodeCommit(commit: Commit): Buffer {
  const bytes = encodeJson(commit);
  checkSize("the change", bytes, MAX_COMMIT_BYTES);
  return bytes;
}

export function hashOf(bytes: Uint8Array | string): string {
  return hash("sha256", bytes);
}

export function isHash(text: string): boolean {
  return /^[0-9a-f]{64}$/.test(text);
}

export function checkedBlob(hash: string, bytes: Uint8Array): Uint8Array {
  if (hashOf(bytes) === hash) return bytes;
  throw new PcxError("internal", `the stored blob ${hash} is damaged; delete it and store it again`);
}

export function headMoved(head: number): PcxError {
  return new PcxError("conflict", `the configuration is no longer at change ${head}; read it again and retry`);
}

export function revisionMoved(key: string): PcxError {
  return new PcxError("conflict", `${JSON.stringify(key)} is not at the expected revision; read it again and retry`);
}

/** An `Address`, or a service of the mesh's own. */
export interface ServiceAddress {
  readonly tier: string;
  readonly name?: string;
}

export function describeAddress({ tier, name }: ServiceAddress): string {
  return name === undefined ? `a ${tier}` : `the ${tier} ${name}`;
}

/**
 * No process serves the address. An `unavailable` that the other side answered with is a plain `PcxError`.
 * It is not an `UndeliveredError`: a tool that has already acted can meet it, and must not be sent again for that.
 */
export class NoResponderError extends PcxError {}

export function nobodyServes({ tier, name }: ServiceAddress): PcxError {
  const subject = name === undefined ? `no ${tier} is` : `the ${tier} ${name} is not`;
  return new NoResponderError("unavailable", `${subject} taking requests; see pcx status`);
}

export function timedOut(to: ServiceAddress, timeoutMs: number): PcxError {
  return new PcxError("timeout", `${describeAddress(to)} did not answer within ${formatDuration(timeoutMs)}`);
}

export function cancelled(): PcxError {
  return new PcxError("cancelled", "the request was cancelled, or has already ended");
}

export function takesNoCallbacks(): PcxError {
  return new PcxError("invalid", "the sender of this request takes no callbacks");
}

export function stoppedMidway(): PcxError {
  return new PcxError("outcome_unknown", "a pcx process stopped during the request, which may have taken effect");
}
