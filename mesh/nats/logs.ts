import { encodeFramed } from "../format.ts";
import { type Batch, type Logs, MAX_BATCH_BYTES, type StoredBatch } from "../mesh.ts";
import { checkRetention, checkSize, PAGE_BYTES } from "../rules.ts";
import type { JetStream } from "./jetstream.ts";
import { retentionSettings } from "./streams.ts";
import { logStream, MARKS, nameToken } from "./subjects.ts";

/** A source's last batch, kept apart from the log so that it outlives retention. */
interface Mark {
  readonly sequence: number;
  readonly position: number;
}

export function createLogs(jetStream: JetStream): Logs {
  return {
    async append(log, { source, sequence, at, count, dropped, blocks }) {
      checkSize("the batch", blocks, MAX_BATCH_BYTES);
      const stream = logStream(log);
      const subject = `${stream.prefix}.${nameToken(source)}`;
      const markSubject = `${MARKS.prefix}.${log}.${nameToken(source)}`;
      const data = encodeFramed({ source, sequence, at, count, dropped }, blocks);

      for (;;) {
        const mark = await jetStream.get<Mark>(MARKS, { last_by_subj: markSubject });
        if (mark?.head && sequence <= mark.head.sequence) return;
        const position = mark?.head?.position ?? 0;
        let outcome = await jetStream.publish(stream, subject, data, position);
        // Retention has taken all of this source's batches, or a leader that has been replaced answered from its past.
        while (!outcome.stored && outcome.sequence <= position)
          outcome = await jetStream.publish(stream, subject, data, outcome.sequence);
        // A batch past the mark can only be this one, from an attempt that ended before it moved the mark.
        const moved = encodeFramed({ sequence, position: outcome.sequence } satisfies Mark, Buffer.of());
        if ((await jetStream.publish(MARKS, markSubject, moved, mark?.sequence ?? 0)).stored) return;
      }
    },

    async read(log, page) {
      const stream = logStream(log);
      const { state } = await jetStream.info(stream);
      const oldest = Math.max(state.first_seq, page.order === "oldest" ? page.after + 1 : 1);
      const newest = Math.min(state.last_seq, page.order === "newest" ? (page.before ?? Infinity) - 1 : Infinity);
      if (oldest > newest) return [];

      const [from, to] = page.order === "oldest" ? [oldest, newest] : [newest, oldest];
      const batches: StoredBatch[] = [];
      let bytes = 0;
      for await (const message of jetStream.range<Omit<Batch, "blocks">>(stream, from, to, page.limit)) {
        if (message.head) batches.push({ ...message.head, position: message.sequence, blocks: message.body });
        bytes += message.head ? message.body.length : 0;
        if (batches.length >= page.limit || bytes >= PAGE_BYTES) break;
      }
      return batches;
    },

    async span(log) {
      const { messages, first_seq: first, last_seq: last } = (await jetStream.info(logStream(log))).state;
      return { first: messages > 0 ? first : last + 1, last };
    },

    async retain(log, retention) {
      checkRetention(retention);
      const stream = logStream(log);
      const { config } = await jetStream.info(stream);
      const wanted = retentionSettings(retention);
      if (config.max_age === wanted.max_age && config.max_bytes === wanted.max_bytes) return;
      await jetStream.call("UPDATE", stream, { ...config, ...wanted });
    },
  };
}
