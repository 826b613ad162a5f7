import { type ReactNode, useState } from "react";
import type { Entry, Transcript } from "../../proto/agent/port.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { Badge, type Tone } from "../ui/badge.tsx";
import { LinkButton } from "../ui/button.tsx";
import { Code } from "../ui/code.tsx";
import { Time } from "../ui/time.tsx";

const QUOTED_LENGTH = 200;

interface ToolCall {
  readonly key: string;
  readonly tool: string;
  readonly arguments: string;
  /** The id of the approval that the call needed, if any. */
  approval?: string | undefined;
  result?: Entry;
}

interface Message {
  readonly entry: Entry;
  readonly calls: readonly ToolCall[];
}

/** Attaches each result and approval to its call. Calls run in order, so that is the first with no result yet. */
function groupCalls(entries: readonly Entry[]): Message[] {
  const messages: Message[] = [];
  for (const entry of entries) {
    const open = messages.at(-1)?.calls.find(({ result }) => !result);
    if (open && entry.role === "tool") open.result = entry;
    else if (open && entry.approval) open.approval = entry.approval;
    else
      messages.push({
        entry,
        calls: entry.calls?.map((call, at) => ({ ...call, key: `${entry.number} ${at}` })) ?? [],
      });
  }
  return messages;
}

/** A model's arguments and a tool's result are JSON, unless they are broken, cut short or an error. */
function indented(text: string): string {
  try {
    return stringifyJson(parseJson(text), 2);
  } catch {
    return text;
  }
}

export function Entries({ transcript: { entries, agent, startedBy, status } }: { transcript: Transcript }): ReactNode {
  const messages = groupCalls(entries);
  const isRunning = status === "running";
  const current = messages.at(-1)?.calls.find(({ result }) => !result);
  function stateOf(call: ToolCall): readonly [Tone, string] {
    if (call.result) return call.result.failed ? ["bad", "failed"] : ["good", "answered"];
    if (!isRunning) return ["neutral", "no result"];
    if (call !== current) return ["neutral", "queued"];
    return call.approval ? ["warn", "asked a person"] : ["busy", "running"];
  }
  return (
    <div className="stack" role="log" aria-label="Conversation">
      {messages.map(({ entry: { number, role, text, at }, calls }, index) => (
        <div key={number} className={`message from-${role}`}>
          {role !== messages[index - 1]?.entry.role && (
            <small>
              <strong>{role === "user" ? startedBy : role === "assistant" ? agent : "pcx"}</strong>{" "}
              <Time at={at} as="clock" />
            </small>
          )}
          {text && <p className="lines">{text}</p>}
          {calls.map((call) => (
            <Call key={call.key} call={call} state={stateOf(call)} isCurrent={isRunning && call === current} />
          ))}
        </div>
      ))}
    </div>
  );
}

function Call(props: { call: ToolCall; state: readonly [Tone, string]; isCurrent: boolean }): ReactNode {
  const { call, state, isCurrent } = props;
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <details className="call" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
        <summary>
          <code>
            <strong>{call.tool}</strong> <span className="muted">{call.arguments.slice(0, QUOTED_LENGTH)}</span>
          </code>
          <Badge tone={state[0]}>{state[1]}</Badge>
        </summary>
        {isOpen && (
          <div className="field">
            <small>Arguments</small>
            <Code text={indented(call.arguments)} />
            {call.result && <small>Result</small>}
            {call.result && <Code text={indented(call.result.text)} />}
          </div>
        )}
      </details>
      {isCurrent && call.approval && (
        <div>
          <LinkButton to={`/approvals/${call.approval}`}>Review this call</LinkButton>
        </div>
      )}
    </>
  );
}
