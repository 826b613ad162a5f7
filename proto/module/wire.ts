// What a host and the process that runs a module say to each other, inside one request of the mesh.
//
// A request is lines of JSON: a `Header`, a `ModuleSpec` and, for a call, the tool's input. The spec has a line of
// its own so that the server can recognise it unparsed. A reply is a `Reply`, then the output or a failed
// tool's result. While a call is open the server may ask back with a `Callback`, then its input, payload or reports of
// progress; the answer is one line.
import { z } from "zod";
import { FAILURE_CODES, type Failure } from "../failure.ts";
import { KiB } from "../units.ts";
import { type CallContext, LOG_LEVELS, type LogLine } from "./call.ts";
import { isObject, type JsonObject } from "./json.ts";

/** A call's log lines come back in its reply up to these bounds. The rest are in the `modules` log alone. */
export const MAX_REPLY_LOG_LINES = 100;
export const MAX_REPLY_LOG_CHARACTERS = 64 * KiB;
/** Nested calls and events that one call may have open at once. */
export const MAX_OPEN_CALLBACKS = 1024;

export type Header =
  | { readonly op: "describe" | "trial" }
  /** The spec is the one that still stands, or empty if none does. */
  | { readonly op: "retire"; readonly workspace: string; readonly name: string }
  | {
      readonly op: "call";
      readonly tool: string;
      /** Replaces the context's deadline, since two machines' clocks differ. */
      readonly timeLeftMs: number;
      readonly context: CallContext;
      readonly wantsProgress?: true | undefined;
    };

export interface Reply {
  readonly failure?: Failure;
  /** The tool never saw the call. */
  readonly undelivered?: boolean;
  readonly log?: readonly LogLine[];
}

export const replySchema: z.ZodType<Reply> = z.object({
  failure: z
    .object({ code: z.enum(FAILURE_CODES), detail: z.string(), approval: z.string().max(KiB).optional() })
    .optional(),
  undelivered: z.boolean().optional(),
  log: z
    .array(
      z.object({ level: z.enum(LOG_LEVELS), message: z.string(), fields: z.custom<JsonObject>(isObject).optional() }),
    )
    .max(MAX_REPLY_LOG_LINES)
    .optional(),
});

export const callbackSchema = z.discriminatedUnion("op", [
  z.object({
    op: z.literal("call"),
    tool: z.string().max(KiB),
    idempotencyKey: z.string().max(KiB).optional(),
    timeoutMs: z.number().nonnegative().optional(),
  }),
  z.object({ op: z.literal("publish"), event: z.string().max(KiB) }),
  z.object({ op: z.literal("progress") }),
]);

export type Callback = z.infer<typeof callbackSchema>;

export function joinLines(...lines: string[]): Uint8Array {
  return Buffer.from(lines.join("\n"));
}

export function splitLines(bytes: Uint8Array): string[] {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString().split("\n", 3);
}
