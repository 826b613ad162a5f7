import { isUtf8 } from "node:buffer";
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
  const charset = /charset="?([\w-]+)/i.exec(type)?.[1];
  if (!isText && !charset) return { bytes };
  let text: string | undefined;
  try {
    text = charset || isUtf8(bytes) ? new TextDecoder(charset, { fatal: true }).decode(bytes) : undefined;
    if (text !== undefined && /[/+]json\b/i.test(type)) return { body: parseJson(text) };
  } catch {
    // Mislabelled: what could be read so far stands.
  }
  return text === undefined ? { bytes } : { body: text };
}
