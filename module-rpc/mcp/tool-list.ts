import type { Client, RequestOptions } from "@modelcontextprotocol/client";
import { stringifyJson } from "../../proto/json.ts";
import { MiB } from "../../proto/units.ts";
import { check, describeValidationError } from "../../proto/validation.ts";
import { ListedTool, ToolPage } from "./listed-tool.ts";

export const MAX_LIST_CHARACTERS = MiB;
export const MAX_PAGES = 100;

/** Reads every page. A tool that cannot be read is left out, and `warn` is told why. */
export async function listServerTools(
  client: Client,
  options: RequestOptions,
  warn: (message: string) => void,
): Promise<ListedTool[]> {
  const tools = new Map<string, ListedTool>();
  const asked = new Set<string | undefined>();
  let characters = 0;
  for (let cursor: string | undefined; asked.size < MAX_PAGES; ) {
    const listed = await client.request({ method: "tools/list", params: { cursor } }, ToolPage, options);
    characters += stringifyJson(listed.tools).length;
    if (characters > MAX_LIST_CHARACTERS) break;
    for (const tool of listed.tools.flatMap((each) => usable(each, warn))) tools.set(tool.name, tool);
    asked.add(cursor);
    cursor = listed.nextCursor ?? undefined;
    // An empty cursor is one like any other. A server that means the end by it starts again, and so repeats itself.
    if (asked.has(cursor)) return [...tools.values()];
  }
  throw new Error(`its list is past ${MAX_LIST_CHARACTERS / MiB} MB or ${MAX_PAGES} pages`);
}

function usable(listed: unknown, warn: (message: string) => void): ListedTool[] {
  const checked = check(ListedTool, listed);
  if (!checked.errors) return [checked.value];
  const name = stringifyJson((listed as { name?: unknown } | null)?.name ?? null).slice(0, 200);
  warn(`the tool ${name} is left out: ${checked.errors.slice(0, 3).map(describeValidationError).join("; ")}`);
  return [];
}
