import type { ReactNode } from "react";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { useGatewayUrl } from "../data/queries.ts";
import { useSession } from "../data/session.ts";
import { Badge } from "../ui/badge.tsx";
import { LinkButton } from "../ui/button.tsx";
import { Code } from "../ui/code.tsx";
import { curlCommand } from "../ui/format.ts";
import { Section } from "../ui/page.tsx";

const SAMPLE_SIZE = 50;

interface Progress {
  readonly connection: string | undefined;
  readonly caller: string | undefined;
  readonly hasToken: boolean;
}

/** Returns null once a caller has sent a request, or the workspace is clearly in use. */
async function readProgress(): Promise<Progress | null> {
  const { items, more } = await api.logs({ limit: SAMPLE_SIZE });
  if (more || items.some(({ tokenId }) => tokenId)) return null;
  const [[connection], callers] = await Promise.all([
    api.connections.list({ limit: 1 }),
    api.callers.list({ limit: SAMPLE_SIZE }),
  ]);
  const caller = callers.find(({ kind }) => kind !== "person")?.name;
  const tokens = caller ? await api.tokens.list({ caller, limit: 1 }) : [];
  return { connection: connection?.name, caller, hasToken: tokens.length > 0 };
}

/** The checklist that leads from an empty workspace to its first call. */
export function FirstSteps(): ReactNode {
  const { can } = useSession();
  const gateway = useGatewayUrl();
  const { data } = useRead(["first-steps"], readProgress, { everyMs: 3 * SECOND, enabled: can.administer });
  if (!data) return null;
  const { connection, caller, hasToken } = data;
  const go = (to: string, label: string): ReactNode => (
    <LinkButton kind="primary" to={to}>
      {label}
    </LinkButton>
  );
  const steps = [
    {
      title: "Create a connection",
      why: "An API and its key. pcx holds the key, and adds it on the way out.",
      isDone: connection !== undefined,
      action: go("/connections/_new", "Create a connection"),
    },
    {
      title: "Give a caller a token",
      why: "A service or an agent, and the connections that it may use.",
      isDone: hasToken,
      action: caller
        ? go(`/callers/${caller}`, "Create a token")
        : go(`/callers/_new?connection=${connection}`, "Create a caller"),
    },
    {
      title: "Make a call",
      why: "With that token, in place of the key. It shows under Traffic at once.",
      isDone: false,
      action: <Code copy text={curlCommand(gateway, connection ?? "")} />,
    },
  ];
  const current = steps.find(({ isDone }) => !isDone);
  return (
    <Section title="Three steps to a first call">
      <ol className="first-steps card">
        {steps.map((step) => (
          <li key={step.title} aria-current={step === current && "step"}>
            <div className="row">
              <strong>{step.title}</strong>
              {step.isDone && <Badge tone="good">done</Badge>}
            </div>
            <p className="muted">{step.why}</p>
            {step === current && step.action}
          </li>
        ))}
      </ol>
    </Section>
  );
}
