import { readFileSync, statSync } from "node:fs";
import { type Address, parseAddress, parseName } from "./address.ts";

const RECHECK_MS = 1000;

export interface SearchRules {
  readonly domains: readonly string[];
  /** A name with fewer dots than this is tried in the domains first. */
  readonly ndots: number;
}

/** Gives the file's parsed content, at most a second out of date. A missing file is an empty one. */
export function followFile<T>(path: string, parse: (text: string) => T): () => T {
  let latest: { version: string; content: T } | undefined;
  let checkedAt = 0;
  return () => {
    if (latest && performance.now() - checkedAt < RECHECK_MS) return latest.content;
    // Synchronous, so that a lookup never queues for the thread pool.
    const stat = statSync(path, { throwIfNoEntry: false });
    const version = `${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`;
    if (latest?.version !== version) latest = { version, content: parse(stat ? readFileSync(path, "utf8") : "") };
    checkedAt = performance.now();
    return latest.content;
  };
}

export function parseHosts(text: string): ReadonlyMap<string, readonly Address[]> {
  const hosts = new Map<string, Address[]>();
  for (const [first = "", ...names] of wordsByLine(text)) {
    const address = parseAddress(first);
    if (!address) continue;
    for (const name of names.flatMap((word) => parseName(word) ?? [])) {
      const known = hosts.get(name) ?? [];
      if (!known.some(({ text }) => text === address.text)) known.push(address);
      hosts.set(name, known);
    }
  }
  return hosts;
}

export function parseSearchRules(resolvConf: string): SearchRules {
  let domains: string[] = [];
  let ndots = 1;
  for (const [keyword, ...values] of wordsByLine(resolvConf)) {
    if (keyword === "search" || keyword === "domain") domains = values.flatMap((value) => parseName(value) ?? []);
    if (keyword === "options") ndots = Number(/\bndots:(\d+)/.exec(values.join(" "))?.[1] ?? ndots);
  }
  return { domains, ndots };
}

function wordsByLine(text: string): string[][] {
  return text.split(/[\r\n]+/).map((line) => line.replace(/[#;].*/, "").match(/\S+/g) ?? []);
}
