import { randomBytes } from "node:crypto";

const ID_BYTES = 16;
const IDS_AT_ONCE = 256;

let random = Buffer.alloc(0);
let used = 0;

/** Not `randomUUID`, whose text is a tree of 20 pieces that must be joined again before it is sent. */
export function newRequestId(): string {
  if (used === random.length) [random, used] = [randomBytes(ID_BYTES * IDS_AT_ONCE), 0];
  used += ID_BYTES;
  return random.toString("hex", used - ID_BYTES, used);
}
