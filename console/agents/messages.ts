/** A conversation's entries as they are shown: each result and approval with its call. */
import type { Entry, Transcript } from "../../proto/agent/port.ts";

export interface ToolCall {
  readonly key: string;
  readonly tool: string;
  readonly arguments: string;
  /** The id of the approval that the call needed, if any. */
  approval?: string | undefined;
  result?: Entry;
  /** If its turn ended before it had a result: whether the turn had come to it. */
  cutOff?: "begun" | "queued";
}

export interface Message {
  readonly entry: Entry;
  readonly calls: readonly ToolCall[];
}

export function messagesOf({ entries, status, more }: Transcript): Message[] {
  const messages: Message[] = [];
  // Calls run in order, so a result or an approval belongs to the first of these.
  let open: ToolCall[] = [];
  function endTurn(): void {
    for (const [at, call] of open.entries()) call.cutOff ??= at === 0 ? "begun" : "queued";
  }
  for (const entry of entries) {
    const [first] = open;
    if (first && entry.role === "tool") {
      first.result = entry;
      open.shift();
    } else if (first && entry.approval) first.approval = entry.approval;
    else {
      const calls = entry.calls?.map((call, at) => ({ ...call, key: `${entry.number} ${at}` })) ?? [];
      messages.push({ entry, calls });
      if (entry.role === "note") endTurn();
      else open = [...calls];
    }
  }
  if (status !== "running" && !more) endTurn();
  return messages;
}
