import { isObject } from "../../proto/module/json.ts";

export type Claims = Readonly<Record<string, unknown>>;

/** `{"` begins with `ey`, and `{` before a line break with `ew`. */
const SHAPE = /^(e[wy][\w-]+)\.([\w-]+)\.[\w-]*$/;

/** What a JWT says of itself, with nothing checked. Undefined for other text. */
export function decodeJwt(text: string): { header: Claims; claims: Claims } | undefined {
  const parts = SHAPE.exec(text)?.slice(1);
  if (!parts) return undefined;
  try {
    const [header, claims] = parts.map((part) => JSON.parse(Buffer.from(part, "base64url").toString()));
    return isObject(header) && isObject(claims) ? { header, claims } : undefined;
  } catch {
    return undefined;
  }
}

export function looksLikeJwt(text: string): boolean {
  return SHAPE.test(text);
}
