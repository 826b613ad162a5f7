import { hash } from "node:crypto";

const MAX_NAME_LENGTH = 64;
const SUFFIX_LENGTH = 8;

/** MCP and OpenAPI allow names that pcx and many clients do not. One that has to change never takes another's. */
export function toolNamesFor(ownNames: readonly string[]): string[] {
  const uses = new Map<string, number>();
  for (const name of Array.from(new Set(ownNames), plain)) uses.set(name, (uses.get(name) ?? 0) + 1);
  return ownNames.map((ownName) => {
    const name = plain(ownName);
    if ((name === ownName || uses.get(name) === 1) && name.length <= MAX_NAME_LENGTH) return name;
    return `${name.slice(0, MAX_NAME_LENGTH - SUFFIX_LENGTH - 1)}_${shortDigest(ownName)}`;
  });
}

function plain(name: string): string {
  return name.replace(/[^\w-]/g, "_").replace(/^(?![a-z])/i, "tool_");
}

export function shortDigest(text: string): string {
  return hash("sha256", text).slice(0, SUFFIX_LENGTH);
}
