import zlib from "node:zlib";

export interface Coding {
  /** How the data is wrapped, to judge by its first two bytes. Undefined if it is plainly not in this coding. */
  formatOf(start: Buffer): Format | undefined;
  whole(bytes: Buffer, options: zlib.ZlibOptions): Buffer;
}

type Format = "gzip" | "zlib" | "raw deflate" | "brotli";

/** As in `fetch`. Each costs a decoder and its window. */
export const MAX_CODINGS = 5;

/** Servers mix up gzip and zlib, and lenient clients read either under both names. */
export function wrapperOf([first = 0, second = 0]: Buffer): "gzip" | "zlib" | undefined {
  if (first === 0x1f && second === 0x8b) return "gzip";
  return (first & 0x0f) === 8 && (first * 256 + second) % 31 === 0 ? "zlib" : undefined;
}

const gzip: Coding = { formatOf: wrapperOf, whole: zlib.unzipSync };
const deflate: Coding = {
  formatOf: (start) => wrapperOf(start) ?? "raw deflate",
  whole: (bytes, options) => (wrapperOf(bytes) ? zlib.unzipSync : zlib.inflateRawSync)(bytes, options),
};

/** The content codings that the gateway can look inside, on every supported Node. */
export const CODINGS: ReadonlyMap<string, Coding> = new Map([
  ["gzip", gzip],
  ["x-gzip", gzip],
  ["deflate", deflate],
  ["br", { formatOf: () => "brotli", whole: zlib.brotliDecompressSync }],
]);

/** Those of a `Content-Encoding` that can be undone, outermost first. Throws if there are too many. */
export function codingsOf(contentEncoding: string): Coding[] {
  const codings = contentEncoding.split(",").flatMap((name) => CODINGS.get(name.trim().toLowerCase()) ?? []);
  if (codings.length > MAX_CODINGS) throw new Error(`its body is compressed more than ${MAX_CODINGS} times`);
  return codings.reverse();
}

function isReadable(offer: string): boolean {
  const name = (offer.split(";", 1)[0] as string).trim().toLowerCase();
  return name === "identity" || CODINGS.has(name);
}

/** A caller's `Accept-Encoding`, less what would hide a secret from the scan. */
export function readableOffers(acceptEncoding: string): string {
  const offers = acceptEncoding.split(",");
  return offers.every(isReadable) ? acceptEncoding : offers.filter(isReadable).join(",").trim() || "identity";
}
