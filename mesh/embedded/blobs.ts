import type { Environment } from "../environment.ts";
import { asBuffer } from "../format.ts";
import { type Blobs, MAX_BLOB_BYTES } from "../mesh.ts";
import { checkedBlob, checkSize, hashOf, isHash } from "../rules.ts";

export function createBlobs(environment: Environment): Blobs {
  const blobs = environment.bytes("blobs");
  return {
    async put(bytes) {
      checkSize("the blob", bytes, MAX_BLOB_BYTES);
      const hash = hashOf(bytes);
      await environment.write(() => blobs.doesExist(hash) || blobs.putSync(hash, asBuffer(bytes)));
      return hash;
    },
    async get(hash) {
      const bytes = isHash(hash) ? environment.read(() => blobs.get(hash)) : undefined;
      return bytes && checkedBlob(hash, bytes);
    },
    async delete(hash) {
      if (isHash(hash)) await environment.write(() => blobs.removeSync(hash));
    },
    list: async () => environment.read(() => [...blobs.getKeys()]),
  };
}
