// A node reaches the store only through a host. With any right on JetStream it could name a stream's subject as the
// place for the server's answer, and so write where it may not: NATS does not check reply subjects.
import { z } from "zod";
import { failureOf, hasCode, messageOf, PcxError } from "../../proto/failure.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";
import { decodeFramed, encodeFramed } from "../format.ts";
import { MAX_BATCH_BYTES, MAX_BLOB_BYTES, type Mesh } from "../mesh.ts";
import { checkedBlob, checkSize } from "../rules.ts";
import type { NatsRpc } from "./calls.ts";
import { nameOf } from "./subjects.ts";

const STORE = { tier: "store" };
const TIMEOUT_MS = 30 * SECOND;
const BLOB_TIMEOUT_MS = 5 * MINUTE;

const whole = z.int().nonnegative();
const errandSchema = z.discriminatedUnion("want", [
  z.object({ want: z.literal("store-id") }),
  z.object({ want: z.literal("blob"), hash: z.string() }),
  z.object({
    want: z.literal("append"),
    log: z.literal("modules"),
    batch: z.object({ source: z.string().max(100), sequence: whole, at: whole, count: whole, dropped: whole }),
  }),
]);

type Store = Pick<Mesh, "storeId" | "blobs" | "logs">;

export function serveNodes(calls: NatsRpc, store: Store): void {
  calls.serve(STORE, async ({ body }, sender) => {
    const [head, blocks] = decodeFramed(body);
    const errand = errandSchema.safeParse(head).data;
    if (!errand) throw new PcxError("denied", "a node may only read packages and append to the modules log");
    if (errand.want === "store-id") return Buffer.from(await store.storeId());
    if (errand.want === "blob") {
      const blob = await store.blobs.get(errand.hash);
      if (!blob) throw new PcxError("not_found", "no such blob is stored");
      return blob;
    }
    // Under the name that the server vouches for, so that no node writes as another or holds back its batches.
    const source = `${nameOf(sender.name)}/${errand.batch.source}`;
    await store.logs.append(errand.log, { ...errand.batch, source, blocks });
    return Buffer.of();
  });
}

/** Sends what a node may do through a host. All else is left to the server to refuse. */
export function throughHosts(calls: NatsRpc, direct: Store): Store {
  async function run(errand: object, body: Uint8Array = Buffer.of(), timeoutMs = TIMEOUT_MS): Promise<Uint8Array> {
    try {
      return await calls.ask(STORE, encodeFramed(errand, body), { timeoutMs, maxReplyBytes: MAX_BLOB_BYTES });
    } catch (error) {
      if (!["unavailable", "timeout", "outcome_unknown"].includes(failureOf(error).code)) throw error;
      // Every errand is safe to repeat.
      throw new PcxError("unavailable", `this node cannot reach the store through a host: ${messageOf(error)}`);
    }
  }

  return {
    storeId: async () => Buffer.from(await run({ want: "store-id" })).toString(),
    blobs: {
      ...direct.blobs,
      async get(hash) {
        try {
          return checkedBlob(hash, await run({ want: "blob", hash }, undefined, BLOB_TIMEOUT_MS));
        } catch (error) {
          if (hasCode(error, "not_found")) return undefined;
          throw error;
        }
      },
    },
    logs: {
      ...direct.logs,
      async append(log, { blocks, ...batch }) {
        checkSize("the batch", blocks, MAX_BATCH_BYTES);
        await run({ want: "append", log, batch }, blocks);
      },
    },
  };
}
