// Node's own decoder differs by version: Node 20 reads windows-1252 as Latin-1.
import { TextDecoder } from "@exodus/bytes/encoding.js";
import { parseJson } from "../../proto/json.ts";
import type { HeaderPairs } from "../../proto/module/http-port.ts";

export function headersOf(pairs: HeaderPairs): Record<string, string> {
  const headers = new Map<string, string>();
  for (const [written, value] of pairs) {
    const name = written.toLowerCase();
    const earlier = headers.get(name);
    headers.set(name, earlier === undefined ? value : `${earlier}${name === "set-cookie" ? "\n" : ", "}${value}`);
  }
  return Object.fromEntries(headers);
}

/** JSON is parsed, text is decoded, and whatever is not what its type says is handed over as it came. */
export function contentOf(bytes: Buffer, type = ""): { body: unknown } | { bytes: Buffer } {
  const isText = /^text\/|json|xml|yaml|javascript|urlencoded|^$/i.test(type);
  const charset = charsetOf(type);
  const text = isText || charset ? decodeText(bytes, charset) : undefined;
  if (text === undefined) return { bytes };
  try {
    return { body: /[/+]json\b/i.test(type) ? parseJson(text) : text };
  } catch {
    return { body: text };
  }
}

function charsetOf(contentType = ""): string | undefined {
  return /charset="?([\w-]+)/i.exec(contentType)?.[1];
}

/** Undefined if the charset is unknown, or the bytes are not text in it. */
function decodeText(bytes: Uint8Array, charset = "utf-8"): string | undefined {
  try {
    return new TextDecoder(charset, { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}
