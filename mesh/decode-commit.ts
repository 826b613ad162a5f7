import { setImmediate as nextTurn } from "node:timers/promises";
import { KiB } from "../proto/units.ts";
import { asBuffer, decodeJson } from "./format.ts";
import type { Change, Commit } from "./mesh.ts";

const SLICE_BYTES = 64 * KiB;
// Neither can be inside a JSON string, where quotes are escaped.
const CHANGES = '"changes":[';
const BETWEEN_CHANGES = '},{"key":';

/** Parses a large commit a slice at a time, so that requests are served meanwhile. */
export async function decodeCommit(stored: Uint8Array): Promise<Commit> {
  const bytes = asBuffer(stored);
  const start = bytes.indexOf(CHANGES) + CHANGES.length;
  const slices: Change[][] = [];
  let at = start;
  for (let slice = sliceAt(bytes, at); slice; slice = sliceAt(bytes, at)) {
    slices.push(slice.changes);
    at = slice.next;
    await nextTurn();
  }
  const rest = decodeJson<Commit>(Buffer.concat([bytes.subarray(0, start), bytes.subarray(at)]));
  return { ...rest, changes: [...slices.flat(), ...rest.changes] };
}

function sliceAt(bytes: Buffer, at: number): { changes: Change[]; next: number } | undefined {
  const comma = bytes.indexOf(BETWEEN_CHANGES, at + SLICE_BYTES) + 1;
  if (comma === 0) return undefined;
  try {
    return { changes: decodeJson(Buffer.from(`[${bytes.toString("utf8", at, comma)}]`)), next: comma + 1 };
  } catch {
    // The cut fell inside a document that has such a list of its own. What is left is parsed whole.
    return undefined;
  }
}
