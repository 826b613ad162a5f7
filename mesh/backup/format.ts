// A backup is the line `pcx backup FORMAT`, then items, and last an item that holds the SHA-256 of all before it.
// An item is its length in four bytes, a line of JSON, and raw bytes.
import { createHash } from "node:crypto";
import { type FileHandle, open } from "node:fs/promises";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";
import { checkFormat, decodeFramed, encodeFramed, FORMAT_VERSION } from "../format.ts";
import { type Batch, type Bucket, type LogName, MAX_BLOB_BYTES } from "../mesh.ts";

const LENGTH_BYTES = 4;
const MAX_ITEM_BYTES = MAX_BLOB_BYTES + MiB;
const FIRST_LINE = /^pcx backup (\d{1,9})\n/;
const FIRST_LINE_BYTES = 32;

/** In the order in which they are written, which is also the order in which they are safe to restore. */
type Label =
  | { readonly kind: "snapshot"; readonly at: number }
  | { readonly kind: "blob" }
  | { readonly kind: "state"; readonly bucket: Bucket; readonly key: string }
  | ({ readonly kind: "batch"; readonly log: LogName } & Omit<Batch, "source" | "blocks">)
  | { readonly kind: "commit" };

export type Item = readonly [label: Label, body: Uint8Array];

interface End {
  readonly kind: "end";
  readonly sha256: string;
}

function encodeItem(label: Label | End, body: Uint8Array): Buffer {
  const framed = encodeFramed(label, body);
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32BE(framed.length);
  return Buffer.concat([length, framed]);
}

export async function* encodeBackup(items: AsyncIterable<Item>): AsyncGenerator<Buffer> {
  const firstLine = Buffer.from(`pcx backup ${FORMAT_VERSION}\n`);
  const checksum = createHash("sha256").update(firstLine);
  yield firstLine;
  for await (const [label, body] of items) {
    const bytes = encodeItem(label, body);
    checksum.update(bytes);
    yield bytes;
  }
  yield encodeItem({ kind: "end", sha256: checksum.digest("hex") }, Buffer.of());
}

/** Throws at its end if the file is not whole, so nothing that it yields is trusted on a first reading. */
export async function* decodeBackup(path: string, name: string): AsyncGenerator<Item> {
  const file = await open(path).catch((error: unknown) => {
    throw new PcxError("invalid", `cannot read ${name} (${messageOf(error)}); check the path`);
  });
  try {
    yield* itemsIn(file, name);
  } finally {
    await file.close();
  }
}

async function* itemsIn(file: FileHandle, name: string): AsyncGenerator<Item> {
  const stats = await file.stat();
  const start = Buffer.alloc(FIRST_LINE_BYTES);
  if (stats.isFile()) await file.read(start, 0, start.length, 0);
  const [firstLine, format] = FIRST_LINE.exec(start.toString("latin1")) ?? [];
  if (!firstLine) throw new PcxError("invalid", `${name} is not a pcx backup; give a file made by \`pcx backup\``);
  checkFormat(Number(format), name);

  const checksum = createHash("sha256").update(firstLine);
  const broken = (how: string): PcxError => new PcxError("invalid", `${name} is ${how}; use a whole copy of it`);
  let position = firstLine.length;

  async function take(count: number): Promise<Buffer> {
    if (count > MAX_ITEM_BYTES) throw broken("damaged");
    if (position + count > stats.size) throw broken("cut short");
    const { buffer } = await file.read(Buffer.alloc(count), 0, count, position);
    position += count;
    return buffer;
  }

  for (;;) {
    const length = await take(LENGTH_BYTES);
    const framed = await take(length.readUInt32BE());
    const [label, body] = decodeIfSound(framed) ?? [];
    if (!label || !body) throw broken("damaged");
    if (label.kind === "end") {
      if (label.sha256 !== checksum.digest("hex") || body.length > 0 || position < stats.size) throw broken("damaged");
      return;
    }
    checksum.update(length).update(framed);
    yield [label, body];
  }
}

function decodeIfSound(framed: Buffer): [Label | End, Buffer] | undefined {
  try {
    return decodeFramed(framed);
  } catch {
    return undefined;
  }
}
