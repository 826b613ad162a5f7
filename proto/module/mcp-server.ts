/** An existing MCP server, as a module. */
import { hash } from "node:crypto";
import { z } from "zod";
import { stringifyJson } from "../json.ts";
import { MINUTE } from "../units.ts";
import type { ToolDeclaration } from "./declaration.ts";

const DIGEST_LENGTH = 32;
/** A remote server that is in use is asked for its tools again after this long. */
export const LIST_LIFE_MS = MINUTE;

export const ServerSource = z.object({
  /** A name on the node's PATH, or an absolute path. */
  command: z.string().min(1),
  args: z.array(z.string()),
  env: z.record(z.string(), z.string()),
  /** Folders that it reads to run. */
  code: z.array(z.string().startsWith("/")),
});
export type ServerSource = z.infer<typeof ServerSource>;

/** All that the server says of a tool, and so all that a model reads and a person approves. */
export type ShownTool = Pick<ToolDeclaration, "name" | "rpc" | "description" | "input" | "output">;

export function digestOfTool({ name, rpc, description, input, output }: ShownTool): string {
  // In doubles, as stored approvals have it. A bound that moves by less than a double shows changes no meaning.
  const rounded: unknown = JSON.parse(stringifyJson([name, rpc, description, input, output]));
  const text = JSON.stringify(rounded, (_, value: unknown) =>
    value instanceof Object && !Array.isArray(value) ? sortedByKey(value) : value,
  );
  return hash("sha256", text).slice(0, DIGEST_LENGTH);
}

/** Some servers write their schemas' keys in another order at each start. */
function sortedByKey(value: object): object {
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
