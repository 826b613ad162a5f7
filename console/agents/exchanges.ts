import type { Entry } from "../../proto/agent/port.ts";

export interface ShownCall {
  readonly key: string;
  readonly tool: string;
  readonly arguments: string;
  /** The question that it waited on, or still does. */
  approval?: string | undefined;
  result?: Entry;
}

export interface Said {
  readonly entry: Entry;
  readonly calls: readonly ShownCall[];
}

/** Puts each result and question with its call. Calls are made in order, so each belongs to the first that is open. */
export function withTheirCalls(entries: readonly Entry[]): Said[] {
  const said: Said[] = [];
  for (const entry of entries) {
    const open = said.at(-1)?.calls.find(({ result }) => !result);
    if (open && entry.role === "tool") open.result = entry;
    else if (open && entry.approval) open.approval = entry.approval;
    else said.push({ entry, calls: entry.calls?.map((call, at) => ({ ...call, key: `${entry.number} ${at}` })) ?? [] });
  }
  return said;
}
