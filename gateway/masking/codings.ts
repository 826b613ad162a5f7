import type { Transform } from "node:stream";
import zlib from "node:zlib";

export interface Coding {
  stream(): Transform;
  whole(bytes: Buffer, options: { maxOutputLength: number }): Buffer;
}

const gzipOrZlib: Coding = { stream: zlib.createUnzip, whole: zlib.unzipSync };

/** The content codings that the gateway can look inside. */
export const CODINGS: ReadonlyMap<string, Coding> = new Map([
  ["gzip", gzipOrZlib],
  ["x-gzip", gzipOrZlib],
  ["deflate", gzipOrZlib],
  ["br", { stream: zlib.createBrotliDecompress, whole: zlib.brotliDecompressSync }],
]);

function isReadable(offer: string): boolean {
  const name = (offer.split(";", 1)[0] as string).trim().toLowerCase();
  return name === "identity" || CODINGS.has(name);
}

/** A caller's `Accept-Encoding`, less what would hide a secret from the scan. */
export function readableOffers(acceptEncoding: string): string {
  const offers = acceptEncoding.split(",");
  return offers.every(isReadable) ? acceptEncoding : offers.filter(isReadable).join(",").trim() || "identity";
}
