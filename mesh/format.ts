import { PcxError } from "../proto/failure.ts";
import { parseRecord, stringifyJson } from "../proto/json.ts";

/** Of everything stored, in LMDB and in NATS. Raise it with any change that an older pcx would misread. */
export const FORMAT_VERSION = 2;
/** Every format from the first is read as it is. */
export const FORMATS: readonly number[] = Array.from({ length: FORMAT_VERSION }, (_, index) => index + 1);

export function checkFormat(found: unknown, where: string): void {
  if (FORMATS.includes(found as number)) return;
  throw new PcxError(
    "invalid",
    `${where} holds data in format ${found}, and this pcx knows only formats up to ${FORMAT_VERSION}; ` +
      "nothing was changed, so run the newer pcx that wrote it",
  );
}

export function encodeJson(value: unknown): Buffer {
  return Buffer.from(stringifyJson(value));
}

export function decodeJson<T>(bytes: Uint8Array): T {
  return parseRecord(asBuffer(bytes).toString());
}

/** The same memory, not a copy. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** One line of JSON, then raw bytes. */
export function encodeFramed(head: object, body: Uint8Array): Buffer {
  return Buffer.concat([Buffer.from(`${stringifyJson(head)}\n`), body]);
}

export function decodeFramed<Head>(bytes: Uint8Array): [head: Head, body: Buffer] {
  const buffer = asBuffer(bytes);
  const end = buffer.indexOf("\n");
  if (end < 0) throw new Error("the message has no head");
  return [decodeJson(buffer.subarray(0, end)), buffer.subarray(end + 1)];
}
