import { z } from "zod";
import { FAILURE_CODES } from "../../proto/failure.ts";
import { MAX_TIMER_MS } from "../../proto/units.ts";
import { decodeFramed } from "../format.ts";

const token = z.string().regex(/^[\w-]{1,40}$/);
const bytes = z.int().nonnegative();
const failure = z.object({ code: z.enum(FAILURE_CODES), detail: z.string() });

/** `id` names the exchange, and `instance` the process that sent this frame. */
const common = { id: token, instance: token };
const side = z.enum(["asker", "answerer"]);

const frameSchema = z.discriminatedUnion("kind", [
  // Each of these two carries the first piece of a body of `size` bytes. An ask with a `parent` is a callback.
  z.object({
    ...common,
    kind: z.literal("ask"),
    size: bytes,
    timeoutMs: z.number().max(MAX_TIMER_MS),
    parent: token.optional(),
  }),
  z.object({ ...common, kind: z.literal("answer"), size: bytes }),
  z.object({ ...common, kind: z.literal("pull"), to: side, offset: bytes }),
  z.object({ ...common, kind: z.literal("piece"), to: side, offset: bytes }),
  z.object({ ...common, kind: z.literal("alive"), to: side }),
  // The handler failed, or the client gave up.
  z.object({ ...common, kind: z.literal("end"), to: side, failure }),
]);

export type RpcFrame = z.infer<typeof frameSchema>;
export type Side = z.infer<typeof side>;

type Without<T, Keys extends string> = T extends unknown ? Omit<T, Keys> : never;
export type FrameContent = Without<RpcFrame, keyof typeof common>;

/** A node may send anything, so nothing is taken on trust. */
export function readFrame(data: Uint8Array): [RpcFrame, Buffer] | undefined {
  try {
    const [head, body] = decodeFramed(data);
    return [frameSchema.parse(head), body];
  } catch {
    return undefined;
  }
}
