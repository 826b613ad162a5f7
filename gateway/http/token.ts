import { unescape as percentDecode } from "node:querystring";
import { withoutPairs } from "./query.ts";

/** As it is, percent-encoded, or as a Basic credential. */
export function holdsToken(text: string, token: string): boolean {
  if (text.length < token.length) return false;
  if (text.includes(token) || (text.includes("%") && percentDecode(text).includes(token))) return true;
  return /^basic /i.test(text) && Buffer.from(text.slice("basic ".length), "base64").includes(token);
}

/** A query or a form, less the pairs that hold the token. */
export function withoutToken(pairs: string | undefined, token: string): string | undefined {
  return pairs && holdsToken(pairs, token) ? withoutPairs(pairs, (pair) => holdsToken(pair, token)) : pairs;
}
