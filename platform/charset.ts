// Node's own decoder differs by version: Node 20 reads windows-1252 as Latin-1.
import { TextDecoder } from "@exodus/bytes/encoding.js";

export function charsetOf(contentType = ""): string | undefined {
  return /charset="?([\w-]+)/i.exec(contentType)?.[1];
}

/** Undefined if the charset is unknown, or the bytes are not text in it. */
export function decodeText(bytes: Uint8Array, charset = "utf-8"): string | undefined {
  try {
    return new TextDecoder(charset, { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}
