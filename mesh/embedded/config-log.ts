import { decodeCommit } from "../decode-commit.ts";
import type { Environment } from "../environment.ts";
import { decodeJson, encodeJson } from "../format.ts";
import type { ConfigLog, Snapshot } from "../mesh.ts";
import { encodeCommit, headMoved, PAGE_BYTES } from "../rules.ts";
import type { Link } from "./link.ts";

export function createConfigLog(environment: Environment, link: Link): ConfigLog {
  const commits = environment.bytes<number>("commits");
  const snapshots = environment.bytes<number>("snapshots");
  const lastKey = (table: typeof commits): number | undefined => [...table.getKeys({ reverse: true, limit: 1 })][0];

  return {
    head: async () => environment.read(() => lastKey(commits) ?? 0),

    async append(draft, head) {
      const commit = { ...draft, sequence: head + 1 };
      const bytes = encodeCommit(commit);
      await environment.write(() => {
        if ((lastKey(commits) ?? 0) !== head) throw headMoved(head);
        commits.putSync(commit.sequence, bytes);
      });
      link.send({ kind: "append" });
      return commit;
    },

    async read(after, limit) {
      const stored = environment.read(() => {
        const values: Buffer[] = [];
        let bytes = 0;
        for (const { value } of commits.getRange({ start: after + 1, limit })) {
          values.push(value);
          bytes += value.length;
          if (bytes >= PAGE_BYTES) break;
        }
        return values;
      });
      return Promise.all(stored.map(decodeCommit));
    },

    onAppend: (listener) => link.onMessage(({ kind }) => kind === "append" && listener()),

    async saveSnapshot(snapshot) {
      const bytes = encodeJson(snapshot);
      await environment.write(() => {
        const previous = lastKey(snapshots);
        if (previous !== undefined && previous >= snapshot.sequence) return;
        if (previous !== undefined) snapshots.removeSync(previous);
        snapshots.putSync(snapshot.sequence, bytes);
      });
    },

    loadSnapshot: async () =>
      environment.read(() => {
        const [only] = snapshots.getRange({ limit: 1 });
        return only && decodeJson<Snapshot>(only.value);
      }),
  };
}
