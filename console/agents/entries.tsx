import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Transcript } from "../../proto/agent/port.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { SECOND } from "../../proto/units.ts";
import { capitalize } from "../approvals/describe.ts";
import { api } from "../data/api.ts";
import { Badge, type Tone } from "../ui/badge.tsx";
import { LinkButton } from "../ui/button.tsx";
import { Code } from "../ui/code.tsx";
import { Notice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { messagesOf, type ToolCall } from "./messages.ts";

const QUOTED_LENGTH = 200;

/** A model's arguments and a tool's result are JSON, unless they are broken, cut short or an error. */
function indented(text: string): string {
  try {
    return stringifyJson(parseJson(text), 2);
  } catch {
    return text;
  }
}

export function Entries({ transcript }: { transcript: Transcript }): ReactNode {
  const { agent, startedBy } = transcript;
  const messages = messagesOf(transcript);
  const current = messages.at(-1)?.calls.find(({ result }) => !result);
  return (
    <div className="stack" role="log" aria-label="Conversation">
      {messages.map(({ entry: { number, role, text, at, status }, calls }, index) => (
        <div key={number} className={`message from-${role}`}>
          {role !== messages[index - 1]?.entry.role && (
            <small>
              <strong>{role === "user" ? startedBy : role === "assistant" ? agent : "pcx"}</strong>{" "}
              <Time at={at} as="clock" />
            </small>
          )}
          {status ? (
            <Notice tone={status === "failed" ? "bad" : "warn"}>{text}</Notice>
          ) : (
            text && <p className="lines">{text}</p>
          )}
          {calls.map((call) => (
            <Call key={call.key} call={call} isCurrent={call === current} />
          ))}
        </div>
      ))}
    </div>
  );
}

type State = readonly [Tone, string];
const NOT_MADE: State = ["neutral", "not made"];
const UNKNOWN: State = ["warn", "may have taken effect"];

/** `answer` is the status of the call's approval, once that has been read. */
function stateOf({ result, approval, cutOff }: ToolCall, isCurrent: boolean, answer: string | undefined): State {
  if (answer === "rejected") return ["bad", "rejected"];
  if (cutOff === "queued") return NOT_MADE;
  if (cutOff) return answer && answer !== "approved" ? NOT_MADE : UNKNOWN;
  if (!result) {
    if (!isCurrent) return ["neutral", "queued"];
    return approval && answer !== "approved" ? ["warn", "asked a person"] : ["busy", "running"];
  }
  if (!result.failed) return ["good", "answered"];
  // A result's text begins with the code of its failure.
  if (result.status || result.text.startsWith("outcome_unknown:")) return UNKNOWN;
  return result.text.startsWith("approval_required:") ? ["warn", "held for a person"] : ["bad", "failed"];
}

function Call({ call, isCurrent }: { call: ToolCall; isCurrent: boolean }): ReactNode {
  const [isOpen, setOpen] = useState(false);
  const { data: approval } = useQuery({
    queryKey: ["approval", call.approval],
    queryFn: () => api.approvals.get(call.approval as string),
    enabled: call.approval !== undefined,
    refetchInterval: ({ state: { data } }) => data?.status === "pending" && SECOND,
  });
  const state = stateOf(call, isCurrent, approval?.status);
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
      {approval?.status === "pending" && (
        <div>
          <LinkButton to={`/approvals/${approval.id}`}>Review this call</LinkButton>
        </div>
      )}
      {approval?.decidedBy && (
        <small>
          <Link to={`/approvals/${approval.id}`}>{capitalize(`${approval.status} by ${approval.decidedBy}`)}</Link>
        </small>
      )}
    </>
  );
}
