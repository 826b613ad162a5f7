import { stringifyJson } from "../../proto/json.ts";
import "./approvals.css";
import type { ReactNode } from "react";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { useModule } from "../data/queries.ts";
import { EffectBadge } from "../ui/badge.tsx";
import { Facts } from "../ui/page.tsx";
import { type AskLine, capitalize } from "./describe.ts";

const GROUPS = [
  { effect: "external", tone: "warn", title: "Acts outside pcx", note: "It reaches other systems or people." },
  { effect: "write", tone: "busy", title: "Changes data", note: "It changes what pcx or its modules keep." },
  { effect: "read", tone: "neutral", title: "Only reads", note: "" },
  { effect: undefined, tone: "neutral", title: "Also", note: "" },
] as const;

/** A tool's description. It is in quotes because the module's author wrote it, not pcx. */
export function ToolDescription({ tool }: { tool: string }): ReactNode {
  const { data: module } = useModule(tool.split(".")[0] as string);
  const description = module?.tools.find(({ name }) => name === tool)?.description;
  return description && <p className="muted lines">“{escapeInvisible(description)}”</p>;
}

/** The arguments of one tool call. */
export function Arguments({ of: input }: { of: object }): ReactNode {
  const shown = Object.entries(input).map(([name, value]) => [
    escapeInvisible(name),
    <span key={name} className={typeof value === "string" ? "lines" : "lines mono"}>
      {escapeInvisible(typeof value === "string" && value ? value : stringifyJson(value, 2))}
    </span>,
  ]);
  return <Facts of={Object.fromEntries(shown)} />;
}

export function AskList({ lines, withEffects }: { lines: readonly AskLine[]; withEffects?: boolean }): ReactNode {
  return (
    <ul className="asks">
      {lines.map(({ text, effect, summary, tool }) => (
        <li key={`${effect} ${text}`}>
          <p className="lines">
            {capitalize(escapeInvisible(summary ?? text))} {withEffects && effect && <EffectBadge of={effect} />}
          </p>
          {tool && <ToolDescription tool={tool} />}
          {summary && text !== tool && text !== `call ${tool}` && (
            <p className="mono muted lines">{escapeInvisible(text)}</p>
          )}
        </li>
      ))}
    </ul>
  );
}

export function AskGroup(props: { title: string; tone: string; note?: string; children: ReactNode }): ReactNode {
  return (
    <div className={`ask-group ${props.tone}`}>
      <p>
        <strong>{props.title}</strong> {props.note}
      </p>
      {props.children}
    </div>
  );
}

/** The requested permissions, grouped by effect, the riskiest first. */
export function Asks({ lines }: { lines: readonly AskLine[] }): ReactNode {
  if (lines.length === 0) return <p className="muted">It calls no tool.</p>;
  return GROUPS.map(({ effect, ...group }) => {
    const own = lines.filter((line) => line.effect === effect);
    return (
      own.length > 0 && (
        <AskGroup key={group.title} {...group} title={effect || own.length < lines.length ? group.title : "It may"}>
          <AskList lines={own} />
        </AskGroup>
      )
    );
  });
}
