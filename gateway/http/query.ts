import { unescape as percentDecode } from "node:querystring";

// A query is only ever cut at `&`, never parsed and written again, so the pairs that stay keep their bytes.

/** A request target's path, and its query without the `?`. The query is undefined if there is no `?`. */
export function splitTarget(target: string): [path: string, query: string | undefined] {
  const at = target.indexOf("?");
  return at < 0 ? [target, undefined] : [target.slice(0, at), target.slice(at + 1)];
}

export function joinTarget(path: string, query: string | undefined): string {
  return query === undefined ? path : `${path}?${query}`;
}

/** Decoded and in lower case, as the most lenient server would read it. */
export function nameOfPair(pair: string): string {
  return percentDecode((pair.split("=", 1)[0] as string).replaceAll("+", " ")).toLowerCase();
}

export function valueOfPair(pair: string): string {
  return percentDecode(pair.slice(pair.indexOf("=") + 1));
}

export function withoutPairs(query: string | undefined, unwanted: (pair: string) => boolean): string | undefined {
  const kept = query?.split("&").filter((pair) => !unwanted(pair));
  return kept?.length ? kept.join("&") : undefined;
}

/** For the log. A piece with no `=` may itself be a value. */
export function withoutValues(query: string): string {
  return query.replace(/[^&]+/g, (pair) => pair.slice(0, pair.indexOf("=") + 1));
}
