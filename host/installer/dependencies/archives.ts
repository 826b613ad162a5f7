/** Looks inside an archive without unpacking it. The node that unpacks it bounds it again. */
import { createGunzip } from "node:zlib";
import { Parser } from "tar";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { MiB } from "../../../proto/units.ts";

export const MAX_TAR_BYTES = 256 * MiB;
/** The first byte of gzip, and of zstd. */
const COMPRESSED = [0x1f, 0x28];
const END_OF_ZIP = Buffer.from("PK\x05\x06", "latin1");
const ZIP_ENTRY = 0x02014b50;

export function isMachineCode(path: string): boolean {
  return /\.(so(\.\d+)*|pyd|dylib|dll|node)$/i.test(path);
}

export async function namesInTarball(file: string, bytes: Uint8Array): Promise<string[]> {
  const names: string[] = [];
  const parser = new Parser({
    strict: true,
    onReadEntry(entry) {
      names.push(entry.path);
      entry.resume();
    },
  });
  // Past the end of the archive the parser only gathers what it is given, at a cost by the square.
  let ended = false;
  parser.on("eof", () => (ended = true));
  let size = 0;
  try {
    for await (const chunk of createGunzip({ chunkSize: MiB }).end(bytes) as AsyncIterable<Buffer>) {
      // The parser would inflate a second layer by itself, with no bound.
      if (size === 0 && COMPRESSED.includes(chunk[0] as number)) throw new Error("it is compressed twice");
      size += chunk.length;
      if (size > MAX_TAR_BYTES) break;
      if (!ended) parser.write(chunk);
    }
  } catch (error) {
    throw new PcxError("invalid", `${file} is not a gzipped tar: ${messageOf(error)}`);
  }
  if (size <= MAX_TAR_BYTES) return names;
  throw new PcxError("too_large", `${file} unpacks past the limit of ${MAX_TAR_BYTES / MiB} MB; use a smaller package`);
}

/** From a zip's table of contents. */
export function namesInWheel(file: string, zip: Buffer): string[] {
  try {
    const names: string[] = [];
    const end = zip.lastIndexOf(END_OF_ZIP);
    if (end < 0) throw new Error("it has no table of contents");
    for (let at = zip.readUInt32LE(end + 16); zip.readUInt32LE(at) === ZIP_ENTRY; ) {
      const afterName = at + 46 + zip.readUInt16LE(at + 28);
      names.push(zip.toString("utf8", at + 46, afterName));
      at = afterName + zip.readUInt16LE(at + 30) + zip.readUInt16LE(at + 32);
    }
    return names;
  } catch (error) {
    throw new PcxError("invalid", `${file} is not a wheel: ${messageOf(error)}`);
  }
}
