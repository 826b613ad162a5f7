import { comparableName, type RawHeaders } from "./headers.ts";
import { nameOfPair, valueOfPair } from "./query.ts";

const METHOD_OVERRIDES: ReadonlySet<string> = new Set(["x-http-method-override", "x-http-method", "x-method-override"]);

/** The request's method, then every other that an upstream might take it for. */
export function methodsOf(method: string, headers: RawHeaders, query: string | undefined): string[] {
  const methods = [method];
  for (let at = 0; at < headers.length; at += 2) {
    const name = headers[at] as string;
    if ((name[0] === "x" || name[0] === "X") && METHOD_OVERRIDES.has(comparableName(name))) {
      methods.push(...(headers[at + 1] as string).split(",").map((named) => named.trim().toUpperCase()));
    }
  }
  if (query && /method|%/i.test(query)) {
    // Some servers also split a query at `;`, and PHP reads a dot in a name as `_`.
    const overrides = query.split(/[&;]/).filter((pair) => /^ *[_.]method$/.test(nameOfPair(pair)));
    methods.push(...overrides.map((pair) => valueOfPair(pair).trim().toUpperCase()));
  }
  return methods;
}
