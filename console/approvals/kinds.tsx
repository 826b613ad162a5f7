/** The parts of an approval's page that are particular to one kind of request. */
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Approval } from "../../client/index.ts";
import type { Ask } from "../../proto/api/approvals.ts";
import { heldRequestOf } from "../../proto/api/held-request.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { useModule } from "../data/queries.ts";
import { useSession } from "../data/session.ts";
import { CodeReview } from "../modules/code-review.tsx";
import { EffectBadge } from "../ui/badge.tsx";
import { Code } from "../ui/code.tsx";
import { Facts, Section } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { runPath } from "../workflows/steps.ts";
import { Arguments, AskGroup, ToolDescription } from "./asks.tsx";
import { capitalize, isAmong } from "./describe.ts";

export function Question({ of: { asks, detail } }: { of: Approval }): ReactNode {
  const { run, step } = detail as { run: string; step: string };
  return (
    <>
      <p className="card lines question">{escapeInvisible(asks[0]?.text ?? "")}</p>
      <Link to={runPath(run, step)}>See the run that asks</Link>
    </>
  );
}

export function HeldRuns({ of: { asks, subject } }: { of: Approval }): ReactNode {
  return (
    <>
      <p className="card lines question">{asks[0]?.text}</p>
      <Link to={`/workflows/${subject}?tab=runs&status=held`}>See the held runs</Link>
    </>
  );
}

/** Its one ask is the tool's name, a space, and the arguments as JSON. */
export function Call({ of: { asks, detail, subject } }: { of: Approval }): ReactNode {
  const { text, effect } = asks[0] as Ask;
  const tool = text.slice(0, text.indexOf(" "));
  return (
    <>
      <div className="card stack">
        <div>
          <div className="row">
            <h2>{tool === "http.request" ? "Send a web request" : `Use the tool ${tool}`}</h2>
            {effect && <EffectBadge of={effect} />}
          </div>
          {tool !== "http.request" && <ToolDescription tool={tool} />}
        </div>
        <Arguments of={parseJson(text.slice(tool.length))} />
      </div>
      <Link to={`/agents/${subject}/${(detail as { conversation: string }).conversation}`}>See the conversation</Link>
    </>
  );
}

/** A request or a caller's tool call that a `confirm` rule holds. The host has spelled out what would not show. */
export function Held({ of: approval }: { of: Approval }): ReactNode {
  const held = heldRequestOf(approval);
  const { can } = useSession();
  const [first, ...warnings] = approval.asks;
  const mono = (text: string | undefined): ReactNode => text && <span className="lines mono">{text}</span>;
  return (
    <>
      {warnings.map(({ text }) => (
        <Notice key={text} tone="warn">
          {capitalize(text)}.
        </Notice>
      ))}
      <div className="card stack held">
        <h2>{capitalize(first?.text ?? "")}</h2>
        {held?.tool && <ToolDescription tool={held.tool} />}
        {held && (
          <Facts
            of={{
              Caller: held.caller,
              "Sent by": held.sender,
              Method: held.method,
              URL: mono(held.url),
              Headers: mono(held.headers?.map(([name, value]) => `${name}: ${value}`).join("\n")),
              Rule: held.rule,
            }}
          />
        )}
        {held?.body && (
          <div className="field">
            <h3>{held.tool ? "Arguments" : held.escaped ? "Body, as bytes" : "Body"}</h3>
            <Code text={held.body} />
          </div>
        )}
        {!held && !can.approve && <p className="muted">Only those who may decide can read its headers and body.</p>}
      </div>
      {held?.run && <Link to={runPath(held.run, held.step)}>See the run that asks</Link>}
    </>
  );
}

interface OfferedTool {
  readonly name: string;
  readonly description: string;
  readonly input: object;
  readonly output: object;
}

function toolsOf(approval: Approval | undefined): OfferedTool[] {
  return (approval?.detail as { tools: OfferedTool[] } | undefined)?.tools ?? [];
}

/** An ask quotes only the start of a description, so the whole is taken from `detail`. */
export function ToolList({ of: approval, previous }: { of: Approval; previous: Approval | undefined }): ReactNode {
  const tools = toolsOf(approval);
  const before = new Map(toolsOf(previous).map((tool) => [tool.name, tool]));
  const isAdded = isAmong(approval.added);
  const changed = tools.filter((_, index) => isAdded(approval.asks[index] as Ask));
  const gone = [...before.keys()].filter((name) => !tools.some((tool) => tool.name === name));
  return (
    <Section
      title="What changed"
      description="An agent follows what a tool's description says. Look for any that tells it to do more than use the tool."
    >
      {changed.map(({ name, description, input, output }) => {
        const old = before.get(name)?.description;
        return (
          <AskGroup key={name} tone="warn" title={name} note={old === undefined ? "is new" : "has changed"}>
            <div className="stack">
              <Facts
                of={{
                  "It says": <span className="lines">{escapeInvisible(description)}</span>,
                  "It said": old !== undefined && (
                    <span className="lines muted">{old === description ? "The same." : escapeInvisible(old)}</span>
                  ),
                }}
              />
              <details open={old === description}>
                <summary>What it takes and gives</summary>
                <Code text={escapeInvisible(stringifyJson({ input, output }, 2))} />
              </details>
            </div>
          </AskGroup>
        );
      })}
      <Facts
        of={{
          "No longer offered": gone.join(", "),
          Unchanged: tools.flatMap((tool) => (changed.includes(tool) ? [] : tool.name)).join(", "),
        }}
      />
    </Section>
  );
}

export function ModuleCode({ of: { id, subject } }: { of: Approval }): ReactNode {
  return (
    <Loaded from={useModule(subject)}>
      {({ versions }) => {
        const version = versions?.find(({ approval }) => approval === id);
        if (!version) return <Notice>The code of this request is no longer kept.</Notice>;
        return <CodeReview name={subject} number={version.number} />;
      }}
    </Loaded>
  );
}
