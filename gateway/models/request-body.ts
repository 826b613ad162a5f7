import zlib from "node:zlib";
import { PcxError } from "../../proto/failure.ts";
import { parseObject } from "../../proto/module/json.ts";
import { MiB } from "../../proto/units.ts";
import { headerValue } from "../http/headers.ts";
import { CODINGS, type Coding } from "../masking/codings.ts";
import { type BodyBudget, withWholeBody } from "../pipeline/body-buffer.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { Outcome } from "../pipeline/stage.ts";
import type { Fields } from "./wire/json.ts";

/** Twice what Anthropic takes, and above what OpenAI does. */
export const MAX_BODY_BYTES = 64 * MiB;
const TOO_LARGE = `a model request may be up to ${MAX_BODY_BYTES / MiB} MB; send less, or link to its files`;

export interface ModelRequestBody {
  readonly sent: Buffer;
  /** Decoded, where it can be. */
  readonly json: Buffer;
  readonly fields: Fields | undefined;
  /** It is already known that no object in `json` has a key twice. */
  readonly hasDistinctKeys?: true;
  /** Why there are no fields, and what to do about it. */
  readonly unreadable?: string;
}

/** Node has it from 22.15. */
const { zstdDecompressSync } = zlib as { zstdDecompressSync?: Coding["whole"] };
const BYTE_ORDER_MARK = Buffer.from("\ufeff");

function decoderOf(coding: string): Coding["whole"] | undefined {
  if (coding === "" || coding === "identity") return (bytes) => bytes;
  return coding === "zstd" ? zstdDecompressSync : CODINGS.get(coding)?.whole;
}

/** A model request must be read before it is sent. `weight` is the memory that it then takes, over its size. */
export function withRequestBody(
  context: RequestContext,
  budget: BodyBudget,
  weight: number,
  use: (body: ModelRequestBody) => Outcome,
): Outcome | Promise<Outcome> {
  return withWholeBody(context, budget, { maxBytes: MAX_BODY_BYTES, tooLarge: TOO_LARGE, weight }, (sent) => {
    const body = readRequestBody(sent, headerValue(context.request.headers, "content-encoding"));
    const noRoom = body.json.length > sent.length ? budget.reserve(context, body.json.length * weight) : undefined;
    return noRoom ?? use(body);
  });
}

/** Throws `too_large` if it decodes to more than a request may be. */
export function readRequestBody(sent: Buffer, contentEncoding = ""): ModelRequestBody {
  const coding = contentEncoding.trim().toLowerCase().slice(0, 100);
  const unread = (unreadable: string): ModelRequestBody => ({ sent, json: sent, fields: undefined, unreadable });
  const decode = decoderOf(coding);
  if (!decode) return unread(`pcx on Node ${process.versions.node} cannot decode ${coding}; send it plain or in gzip`);
  let json: Buffer;
  try {
    json = decode(sent, { maxOutputLength: MAX_BODY_BYTES });
  } catch (error) {
    if (!(error instanceof RangeError)) return unread(`its body is not valid ${coding}; correct its Content-Encoding`);
    throw new PcxError("too_large", `a model request may be up to ${MAX_BODY_BYTES / MiB} MB when decoded; send less`);
  }
  if (json.subarray(0, BYTE_ORDER_MARK.length).equals(BYTE_ORDER_MARK)) json = json.subarray(BYTE_ORDER_MARK.length);
  const fields = parseObject(json.toString());
  return fields ? { sent, json, fields } : unread("its body is not a JSON object; send one");
}
