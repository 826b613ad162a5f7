import type { Environment } from "../environment.ts";
import { decodeFramed, encodeFramed } from "../format.ts";
import { type Bucket, MAX_STATE_VALUE_BYTES, type State, type Versioned } from "../mesh.ts";
import { checkKey, checkKeyPage, checkPrefix, checkSize, revisionMoved } from "../rules.ts";

export function createState(environment: Environment): State {
  const values = environment.bytes<Buffer>("state", "binary");
  const counters = environment.json<number>("counters");

  function find(bucket: Bucket, key: string): Versioned | undefined {
    const stored = values.get(storedKey(bucket, key));
    return stored && decode(key, stored);
  }

  function checkRevision(bucket: Bucket, key: string, expected: number | undefined): void {
    if (expected !== undefined && expected !== (find(bucket, key)?.revision ?? 0)) throw revisionMoved(key);
  }

  return {
    async get(bucket, key) {
      checkKey(key);
      return environment.read(() => find(bucket, key));
    },

    async put(bucket, key, value, ifRevision) {
      checkKey(key);
      checkSize("the value", value, MAX_STATE_VALUE_BYTES);
      return environment.write(() => {
        checkRevision(bucket, key, ifRevision);
        const revision = (counters.get("revision") ?? 0) + 1;
        counters.putSync("revision", revision);
        values.putSync(storedKey(bucket, key), encodeFramed({ revision }, value));
        return revision;
      });
    },

    async delete(bucket, key, ifRevision) {
      checkKey(key);
      await environment.write(() => {
        checkRevision(bucket, key, ifRevision);
        values.removeSync(storedKey(bucket, key));
      });
    },

    async clear(bucket, prefix) {
      checkPrefix(prefix);
      const start = storedKey(bucket, prefix);
      await environment.write(() => {
        for (const key of [...values.getKeys({ start, end: endOf(start) })]) values.removeSync(key);
      });
    },

    async list(bucket, page) {
      checkKeyPage(page);
      const first = storedKey(bucket, page.prefix ?? "");
      const next = storedKey(bucket, `${page.after ?? ""}\0`);
      const start = page.after && next.compare(first) > 0 ? next : first;
      const end = endOf(first);
      return environment.read(() => {
        const found: Versioned[] = [];
        let bytes = 0;
        for (const { key, value } of values.getRange({ start, end, limit: page.limit })) {
          found.push(decode(key.toString("utf8", bucket.length + 1), value));
          bytes += value.length;
          if (bytes >= (page.maxBytes ?? Infinity)) break;
        }
        return found;
      });
    },
  };
}

function storedKey(bucket: Bucket, key: string): Buffer {
  return Buffer.from(`${bucket}/${key}`);
}

/** No UTF-8 text holds this byte, so it sorts after every key with the prefix. */
function endOf(prefix: Buffer): Buffer {
  return Buffer.concat([prefix, Buffer.of(0xff)]);
}

function decode(key: string, stored: Buffer): Versioned {
  const [{ revision }, value] = decodeFramed<{ revision: number }>(stored);
  return { key, value, revision };
}
