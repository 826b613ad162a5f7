import { stringifyJson } from "../../proto/json.ts";
import "./approvals.css";
import type { ReactNode } from "react";
import { useModule } from "../modules/use-module.ts";
import { EffectBadge } from "../ui/effect.tsx";
import { Facts } from "../ui/page.tsx";
import { asSentence, type Line, revealed } from "./words.ts";

const GROUPS = [
  { effect: "external", tone: "warn", title: "Acts outside pcx", note: "It reaches other systems or people." },
  { effect: "write", tone: "busy", title: "Changes data", note: "It changes what pcx or its modules keep." },
  { effect: "read", tone: "neutral", title: "Only reads", note: "" },
  { effect: undefined, tone: "neutral", title: "Also", note: "" },
] as const;

/** What a tool says of itself. A module's author wrote it, so it stands in quotes. */
export function ToolDescription({ tool }: { tool: string }): ReactNode {
  const { data: module } = useModule(tool.split(".")[0] as string);
  const description = module?.tools.find(({ name }) => name === tool)?.description;
  return description && <p className="muted lines">“{revealed(description)}”</p>;
}

/** Of one call. */
export function Arguments({ of: input }: { of: object }): ReactNode {
  const shown = Object.entries(input).map(([name, value]) => [
    revealed(name),
    <span key={name} className={typeof value === "string" ? "lines" : "lines mono"}>
      {revealed(typeof value === "string" && value ? value : stringifyJson(value, 2))}
    </span>,
  ]);
  return <Facts of={Object.fromEntries(shown)} />;
}

export function Lines({ lines, withEffects }: { lines: readonly Line[]; withEffects?: boolean }): ReactNode {
  return (
    <ul className="asks">
      {lines.map(({ text, effect, gist, tool }) => (
        <li key={`${effect} ${text}`}>
          <p className="lines">
            {asSentence(revealed(gist ?? text))} {withEffects && effect && <EffectBadge of={effect} />}
          </p>
          {tool && <ToolDescription tool={tool} />}
          {gist && text !== tool && text !== `call ${tool}` && <p className="mono muted lines">{revealed(text)}</p>}
        </li>
      ))}
    </ul>
  );
}

export function Group(props: { title: string; tone: string; note?: string; children: ReactNode }): ReactNode {
  return (
    <div className={`ask-group ${props.tone}`}>
      <p>
        <strong>{props.title}</strong> {props.note}
      </p>
      {props.children}
    </div>
  );
}

/** All that is asked for, the weightiest first. */
export function Asks({ lines }: { lines: readonly Line[] }): ReactNode {
  if (lines.length === 0) return <p className="muted">It calls no tool.</p>;
  return GROUPS.map(({ effect, ...group }) => {
    const own = lines.filter((line) => line.effect === effect);
    return (
      own.length > 0 && (
        <Group key={group.title} {...group} title={effect || own.length < lines.length ? group.title : "It may"}>
          <Lines lines={own} />
        </Group>
      )
    );
  });
}
