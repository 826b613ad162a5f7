import pMap from "p-map";
import { KiB } from "../../proto/units.ts";
import { encodeFramed } from "../format.ts";
import { type Blobs, MAX_BLOB_BYTES } from "../mesh.ts";
import { checkedBlob, checkSize, hashOf, isHash } from "../rules.ts";
import type { JetStream } from "./jetstream.ts";
import type { Stream } from "./subjects.ts";

const PIECE_BYTES = 512 * KiB;
const PIECES_AT_ONCE = 4;

interface Piece {
  readonly of: number;
}

/** A blob is pieces `HASH.0`, `HASH.1` and so on. Piece 0 is written last, so a blob that is listed is whole. */
export function createBlobs(jetStream: JetStream, stream: Stream): Blobs {
  const subjectOf = (hash: string, index: number | "*"): string => `${stream.prefix}.${hash}.${index}`;

  async function readPiece(hash: string, index: number): Promise<{ of: number; body: Buffer } | undefined> {
    // A piece never changes, so the first message on its subject is the one.
    const found = await jetStream.get<Piece>(stream, { seq: 1, next_by_subj: subjectOf(hash, index) });
    return found?.head && { of: found.head.of, body: found.body };
  }

  return {
    async put(bytes) {
      checkSize("the blob", bytes, MAX_BLOB_BYTES);
      const hash = hashOf(bytes);
      const of = Math.max(1, Math.ceil(bytes.length / PIECE_BYTES));
      const write = (index: number): Promise<unknown> => {
        const piece = bytes.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES);
        return jetStream.publish(stream, subjectOf(hash, index), encodeFramed({ of }, piece), 0);
      };
      await forLaterPieces(of, write);
      await write(0);
      return hash;
    },

    async get(hash) {
      const first = isHash(hash) ? await readPiece(hash, 0) : undefined;
      if (!first) return undefined;
      const rest = await forLaterPieces(first.of, (index) => readPiece(hash, index));
      const bodies = [first, ...rest].flatMap((piece) => (piece ? [piece.body] : []));
      // With pieces missing, it was deleted meanwhile.
      return bodies.length === first.of ? checkedBlob(hash, Buffer.concat(bodies)) : undefined;
    },

    async delete(hash) {
      if (isHash(hash)) await jetStream.purge(stream, subjectOf(hash, "*"));
    },

    async list() {
      const subjects = await jetStream.subjects(stream, subjectOf("*", 0));
      return subjects.map((subject) => subject.split(".").at(-2) as string).sort();
    },
  };
}

function forLaterPieces<T>(count: number, each: (index: number) => Promise<T>): Promise<T[]> {
  const indexes = Array.from({ length: count - 1 }, (_, before) => before + 1);
  return pMap(indexes, each, { concurrency: PIECES_AT_ONCE });
}
