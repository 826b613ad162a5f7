import zlib from "node:zlib";
import { PcxError } from "../../proto/failure.ts";
import { parseObject } from "../../proto/module/json.ts";
import { MiB } from "../../proto/units.ts";
import { CODINGS, type Coding } from "../masking/codings.ts";
import { MAX_BODY_BYTES } from "./whole-bodies.ts";
import type { Fields } from "./wire/json.ts";

export interface RequestBody {
  readonly sent: Buffer;
  /** Decoded, where it can be. */
  readonly json: Buffer;
  readonly fields: Fields | undefined;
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

/** Throws `too_large` if it decodes to more than a request may be. */
export function readRequestBody(sent: Buffer, contentEncoding = ""): RequestBody {
  const coding = contentEncoding.trim().toLowerCase().slice(0, 100);
  const unread = (unreadable: string): RequestBody => ({ sent, json: sent, fields: undefined, unreadable });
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
