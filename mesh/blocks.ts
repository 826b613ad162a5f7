// A batch's records, as one or more blocks end to end. A block is three 32-bit lengths (of its terms, its text and its
// stored text), the terms, and the stored text: one JSON record a line, in Brotli where that is shorter.
import { brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";
import { KiB } from "../proto/units.ts";
import { asBuffer } from "./format.ts";
import { MAX_BATCH_BYTES } from "./mesh.ts";

const HEAD_BYTES = 12;
/** In a whole batch. The rest of its room is for terms, should the text not compress. */
export const MAX_TEXT_BYTES = MAX_BATCH_BYTES - 64 * KiB;
export const MAX_TERMS = 16_000;
/** Less than this gains little, and starting the compressor costs as much as fifty records. */
const COMPRESS_FROM_BYTES = 4 * KiB;
/** A tenth of the size, for under a microsecond a record. */
const QUICKLY = { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } };

interface Block {
  readonly terms: Buffer;
  readonly textBytes: number;
  readonly stored: Buffer;
}

export function encodeBlock(text: Buffer, terms: Buffer): Buffer {
  const compressed = text.length < COMPRESS_FROM_BYTES ? text : brotliCompressSync(text, QUICKLY);
  const stored = compressed.length < text.length ? compressed : text;
  const head = Buffer.allocUnsafe(HEAD_BYTES);
  for (const [index, { length }] of [terms, text, stored].entries()) head.writeUInt32LE(length, 4 * index);
  return Buffer.concat([head, terms, stored]);
}

export function termsIn(blocks: Uint8Array): Buffer {
  return Buffer.concat(split(blocks).map(({ terms }) => terms));
}

export function textBytesIn(blocks: Uint8Array): number {
  return split(blocks).reduce((sum, { textBytes }) => sum + textBytes, 0);
}

export function linesIn(blocks: Uint8Array): string[] {
  return split(blocks).flatMap((block) => textOf(block).split("\n").slice(0, -1));
}

// A captured node could ship anything, so what is damaged or too large is passed over, and the rest stays readable.

function split(blocks: Uint8Array): Block[] {
  const found: Block[] = [];
  let room = MAX_TEXT_BYTES;
  for (let rest = asBuffer(blocks); rest.length >= HEAD_BYTES; ) {
    const termsEnd = HEAD_BYTES + rest.readUInt32LE(0);
    const textBytes = rest.readUInt32LE(4);
    const end = termsEnd + rest.readUInt32LE(8);
    room -= textBytes;
    if (room < 0 || end > rest.length || termsEnd % 4 !== 0) break;
    found.push({ terms: rest.subarray(HEAD_BYTES, termsEnd), textBytes, stored: rest.subarray(termsEnd, end) });
    rest = rest.subarray(end);
  }
  return found;
}

function textOf({ textBytes, stored }: Block): string {
  if (stored.length === textBytes) return stored.toString();
  try {
    return brotliDecompressSync(stored, { maxOutputLength: textBytes }).toString();
  } catch {
    return "";
  }
}
