import { randomUUID } from "node:crypto";
import { encodeFramed } from "../format.ts";
import { type Bucket, MAX_STATE_VALUE_BYTES, type State, type Versioned } from "../mesh.ts";
import { checkKey, checkKeyPage, checkPrefix, checkSize, revisionMoved } from "../rules.ts";
import { inDoubt, type JetStream, type Stored } from "./jetstream.ts";
import { keyOf, keyTokens, stateStream } from "./subjects.ts";

const READS_AT_ONCE = 16;

interface Label {
  /** Lets a writer whose acknowledgement was lost know its own. */
  readonly id: string;
  readonly deleted?: true;
}

/** A key is a subject that keeps one message, and its revision is that message's sequence. */
export function createState(jetStream: JetStream): State {
  const subjectOf = (bucket: Bucket, key: string): string => `${stateStream(bucket).prefix}.${keyTokens(key)}`;

  function lastMessage(bucket: Bucket, key: string): Promise<Stored<Label> | undefined> {
    return jetStream.get(stateStream(bucket), { last_by_subj: subjectOf(bucket, key) });
  }

  async function get(bucket: Bucket, key: string): Promise<Versioned | undefined> {
    checkKey(key);
    const last = await lastMessage(bucket, key);
    return last && holdsValue(last) ? { key, value: last.body, revision: last.sequence } : undefined;
  }

  async function write(bucket: Bucket, key: string, value: Uint8Array | null, ifRevision?: number): Promise<number> {
    checkKey(key);
    const stream = stateStream(bucket);
    const id = randomUUID();
    const data = value ? encodeFramed({ id }, value) : encodeFramed({ id, deleted: true }, Buffer.of());
    for (let ifLast = ifRevision; ; ) {
      const { stored, sequence, repeated } = await jetStream.publish(stream, subjectOf(bucket, key), data, ifLast);
      if (stored) return sequence;
      if (!repeated && ifRevision !== 0) throw revisionMoved(key);
      const last = await lastMessage(bucket, key).catch((error: unknown) => {
        throw repeated ? inDoubt(stream) : error;
      });
      if (last?.head?.id === id) return last.sequence;
      // After a lost acknowledgement, another's value may have won the race, or have replaced this one since.
      if (ifRevision !== 0 || (last && holdsValue(last))) throw repeated ? inDoubt(stream) : revisionMoved(key);
      // Only the mark of a delete stood in the way.
      ifLast = last?.sequence ?? 0;
    }
  }

  return {
    get,

    async put(bucket, key, value, ifRevision) {
      checkSize("the value", value, MAX_STATE_VALUE_BYTES);
      return write(bucket, key, value, ifRevision);
    },

    async delete(bucket, key, ifRevision) {
      // Only a write can be conditional, so a mark is written and then purged. One that stays behind is harmless.
      const mark = await write(bucket, key, null, ifRevision);
      await jetStream.purge(stateStream(bucket), subjectOf(bucket, key), mark + 1).catch(() => {});
    },

    async clear(bucket, prefix) {
      checkPrefix(prefix);
      await jetStream.purge(stateStream(bucket), `${subjectOf(bucket, prefix.slice(0, -1))}.>`);
    },

    async list(bucket, page) {
      checkKeyPage(page);
      const stream = stateStream(bucket);
      const parent = page.prefix ? subjectOf(bucket, page.prefix.slice(0, -1)) : stream.prefix;
      const after = Buffer.from(page.after ?? "");
      const keys = (await jetStream.subjects(stream, `${parent}.>`))
        .map((subject) => Buffer.from(keyOf(subject.slice(stream.prefix.length + 1))))
        .filter((key) => key.compare(after) > 0)
        .sort(Buffer.compare);

      const found: Versioned[] = [];
      let room = page.maxBytes ?? Infinity;
      for (let start = 0; start < keys.length && found.length < page.limit && room > 0; ) {
        const some = keys.slice(start, start + Math.min(READS_AT_ONCE, page.limit - found.length));
        const values = await Promise.all(some.map((key) => get(bucket, key.toString())));
        found.push(...values.filter((value) => value !== undefined));
        room -= values.reduce((sum, each) => sum + (each?.value.length ?? 0), 0);
        start += some.length;
      }
      return found;
    },
  };
}

function holdsValue({ head }: Stored<Label>): boolean {
  return head !== undefined && !head.deleted;
}
