/** Names and values in turn, with their case, order and repeats, and one character for each byte. */
export type RawHeaders = string[];

/** `name` is in lower case. Repeats are joined, as HTTP defines. */
export function headerValue(headers: RawHeaders, name: string): string | undefined {
  let joined: string | undefined;
  for (let at = 0; at < headers.length; at += 2) {
    const candidate = headers[at] as string;
    if (candidate.length !== name.length || candidate.toLowerCase() !== name) continue;
    joined = joined === undefined ? headers[at + 1] : `${joined}, ${headers[at + 1]}`;
  }
  return joined;
}

/** For a header that may come only once. Like Node's server, it ignores repeats. */
export function firstHeaderValue(headers: RawHeaders, name: string): string | undefined {
  for (let at = 0; at < headers.length; at += 2) {
    const candidate = headers[at] as string;
    if (candidate.length === name.length && candidate.toLowerCase() === name) return headers[at + 1];
  }
  return undefined;
}

/** CGI-style servers read `X_Api_Key` as `X-Api-Key`. */
export function comparableName(header: string): string {
  const lower = header.toLowerCase();
  return lower.includes("_") ? lower.replaceAll("_", "-") : lower;
}

export function withoutHeaders(headers: RawHeaders, names: ReadonlySet<string>): RawHeaders {
  return headers.filter((_, at) => !names.has((headers[at - (at % 2)] as string).toLowerCase()));
}

export function pairsOf(headers: RawHeaders): [name: string, value: string][] {
  return headers.flatMap((name, at): [string, string][] => (at % 2 === 0 ? [[name, headers[at + 1] as string]] : []));
}

/** The headers that a `Connection` header declares to be for this hop alone. */
export function hopHeadersNamedIn(connection: string | undefined): readonly string[] {
  if (connection === undefined || connection === "keep-alive") return [];
  return connection.split(",").map((name) => name.trim().toLowerCase());
}

/** HTTP/1.1 ignores them, and in HTTP/2 they are an error. `trim` would also take 0xA0, which may end a UTF-8 character. */
export function withoutOuterBlanks(value: string): string {
  let [start, end] = [0, value.length];
  while (start < end && value.charCodeAt(start) <= 0x20) start++;
  while (start < end && value.charCodeAt(end - 1) <= 0x20) end--;
  return value.slice(start, end);
}
