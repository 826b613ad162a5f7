import { randomUUID } from "node:crypto";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { KiB } from "../../proto/units.ts";
import { decodeCommit } from "../decode-commit.ts";
import { decodeFramed, decodeJson, encodeFramed, encodeJson } from "../format.ts";
import type { Commit, ConfigLog, Snapshot } from "../mesh.ts";
import { encodeCommit, headMoved, PAGE_BYTES } from "../rules.ts";
import { createBlobs } from "./blobs.ts";
import type { ClusterConnection } from "./connection.ts";
import { inDoubt, type JetStream, type Stored } from "./jetstream.ts";
import { APPEND_HINT, CONFIG, PARTS } from "./subjects.ts";

/** A larger commit goes by reference, since each poll of the head fetches the last message. */
const INLINE_BYTES = 16 * KiB;
const COMMITS = `${CONFIG.prefix}.commits`;
const SNAPSHOT = `${PARTS.prefix}.snapshot`;

/** Of a commit or a snapshot, whose JSON is either the message's body or the named part. */
interface Label {
  readonly sequence: number;
  /** Lets a writer whose acknowledgement was lost know its own. */
  readonly id: string;
  readonly part?: string;
}

export function createConfigLog(jetStream: JetStream, connection: ClusterConnection): ConfigLog {
  const parts = createBlobs(jetStream, PARTS);

  /** The id makes each part unlike any other, so that removing a loser's never removes the winner's. */
  const storePart = (id: string, json: Buffer): Promise<string> => parts.put(encodeFramed({ id }, json));
  /** A part left behind only takes up room, so failing to remove it fails nothing. */
  const discard = (label: Label | undefined): Promise<void> => parts.delete(label?.part ?? "").catch(() => {});

  async function loadPart(part: string): Promise<Buffer | undefined> {
    const bytes = await parts.get(part);
    return bytes && decodeFramed(bytes)[1];
  }

  /** The two differ only if the stream holds messages that are not commits. */
  async function findEnd(): Promise<{ head: number; position: number }> {
    const last = await jetStream.get<Label>(CONFIG, { last_by_subj: COMMITS });
    const position = last?.sequence ?? 0;
    if (!last || last.head) return { head: last?.head?.sequence ?? 0, position };
    for await (const { head } of jetStream.range<Label>(CONFIG, position, 1, Infinity)) {
      if (head) return { head: head.sequence, position };
    }
    return { head: 0, position };
  }

  async function* commitsAfter(after: number, wanted: number): AsyncGenerator<Stored<Label> & { head: Label }> {
    const end = await findEnd();
    if (after >= end.head) return;
    let next = after + 1;
    for await (const { head, ...message } of jetStream.range<Label>(CONFIG, after + 1, end.position, wanted)) {
      if (head && head.sequence > next) break;
      if (head?.sequence !== next) continue;
      next++;
      yield { head, ...message };
    }
    // A server drops the messages of a damaged file, and the log must not be followed past the gap.
    if (next <= end.head)
      throw new PcxError("unavailable", `NATS did not give change ${next}; if that lasts, check its logs and its disk`);
  }

  async function tryAppend(label: Label, body: Buffer, position: number): Promise<boolean> {
    const { stored, repeated } = await jetStream.publish(CONFIG, COMMITS, encodeFramed(label, body), position);
    if (stored || !repeated) return stored;
    try {
      for await (const { head } of commitsAfter(label.sequence - 1, 1)) return head.id === label.id;
      return false;
    } catch {
      throw inDoubt(CONFIG);
    }
  }

  const findSnapshot = (): Promise<Stored<Label> | undefined> => jetStream.get(PARTS, { last_by_subj: SNAPSHOT });

  return {
    head: async () => (await findEnd()).head,

    async append(draft, head) {
      const commit = { ...draft, sequence: head + 1 };
      const json = encodeCommit(commit);
      const id = randomUUID();
      const part = json.length > INLINE_BYTES ? await storePart(id, json).catch(notAppended) : undefined;
      const label = { sequence: commit.sequence, id, part };
      for (let end = await findEnd(); end.head === head; end = await findEnd()) {
        if (!(await tryAppend(label, part ? Buffer.of() : json, end.position))) continue;
        connection.publish(APPEND_HINT);
        return commit;
      }
      await discard(label);
      throw headMoved(head);
    },

    async read(after, limit) {
      const page: Commit[] = [];
      let bytes = 0;
      for await (const { head, body } of commitsAfter(after, limit)) {
        const json = head.part ? await loadPart(head.part) : body;
        if (!json) throw new PcxError("internal", `change ${head.sequence} is missing from NATS; restore a backup`);
        page.push(await decodeCommit(json));
        bytes += json.length;
        if (page.length >= limit || bytes >= PAGE_BYTES) break;
      }
      return page;
    },

    onAppend: (listener) => connection.subscribe(APPEND_HINT, () => listener()),

    async saveSnapshot(snapshot) {
      const previous = await findSnapshot();
      if (previous?.head && previous.head.sequence >= snapshot.sequence) return;
      const id = randomUUID();
      const label = { sequence: snapshot.sequence, id, part: await storePart(id, encodeJson(snapshot)) };
      await jetStream.publish(PARTS, SNAPSHOT, encodeFramed(label, Buffer.of()), previous?.sequence ?? 0);
      const current = await findSnapshot();
      // Of two hosts that save at once, either one's snapshot will do.
      await discard(current?.head?.id === id ? previous?.head : label);
      if (current) await jetStream.purge(PARTS, SNAPSHOT, current.sequence);
    },

    async loadSnapshot() {
      let tried: string | undefined;
      // A part that is gone was replaced while it was being read.
      for (let part = (await findSnapshot())?.head?.part; part && part !== tried; ) {
        const json = await loadPart(part);
        if (json) return decodeJson<Snapshot>(json);
        tried = part;
        part = (await findSnapshot())?.head?.part;
      }
      return undefined;
    },
  };
}

/** Whatever became of the part, the commit was not made. */
function notAppended(error: unknown): never {
  if (!hasCode(error, "outcome_unknown")) throw error;
  throw new PcxError("unavailable", "NATS stopped answering, and the change was not made; try again", { cause: error });
}
