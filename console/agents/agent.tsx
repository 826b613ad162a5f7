import type { ReactNode } from "react";
import { Link, useNavigate, useParams } from "react-router";
import type { ConversationView } from "../../proto/agent/port.ts";
import type { AgentSpec } from "../../proto/agent/spec.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { useMay } from "../data/session.ts";
import { describeRights } from "../modules/grants.ts";
import { Status } from "../ui/badge.tsx";
import { Code } from "../ui/code.tsx";
import { Facts, Page, Section } from "../ui/page.tsx";
import { Pager } from "../ui/paging.tsx";
import { Empty, Loaded, Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Time } from "../ui/time.tsx";
import { Composer } from "./composer.tsx";

const TABS = { conversations: "Conversations", definition: "Definition" };

const COLUMNS: Column<ConversationView>[] = [
  {
    title: "Conversation",
    shape: "fit",
    cell: ({ agent, conversation }) => (
      <Link className="row-link" to={`/agents/${agent}/${conversation}`}>
        {conversation}
      </Link>
    ),
  },
  { title: "Last turn", shape: "fit", cell: ({ status }) => <Status of={status} /> },
  { title: "Error", shape: "fill", minor: true, cell: ({ error }) => <span className="muted">{error}</span> },
  { title: "Started by", shape: "fit", minor: true, cell: ({ startedBy }) => startedBy },
  { title: "Last used", shape: "number", cell: ({ updatedAt }) => <Time at={updatedAt} /> },
];

export default function AgentPage(): ReactNode {
  const name = useParams().name as string;
  const read = useRead(["agent", name], () => api.agents.get(name));
  const tab = useTab(TABS);
  const may = useMay();
  const navigate = useNavigate();
  const mayUse = (tool: string): boolean | undefined => may("agents", name) && may("tools", `agent.${tool}`);
  return (
    <Page
      title={name}
      parent={{ label: "Agents", to: "/agents" }}
      badges={read.data && <Status of={read.data.status} />}
      description={read.data?.description}
    >
      <Loaded from={read}>
        {({ approval, definition }) => (
          <>
            {approval && (
              <Notice tone="warn">
                {definition ? "A change" : "Its definition"} waits for approval.{" "}
                <Link to={`/approvals/${approval}`}>Review the request</Link>
              </Notice>
            )}
            {mayUse("read") && <Tabs label="About the agent" tabs={TABS} />}
            {mayUse("read") && tab === "conversations" ? (
              <>
                {definition && mayUse("ask") && (
                  <Composer agent={name} onStarted={(conversation) => navigate(`/agents/${name}/${conversation}`)} />
                )}
                {mayUse("conversations") && <Conversations agent={name} />}
              </>
            ) : (
              mayUse("read") !== undefined && <Definition of={definition} />
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Conversations({ agent }: { agent: string }): ReactNode {
  const [{ cursor: after }] = useFilters();
  const read = (): ReturnType<typeof api.agents.conversations> => api.agents.conversations(agent, { after });
  return (
    <Loaded from={useRead(["conversations", agent, after], read, { everyMs: 5 * SECOND })}>
      {({ items, next }) => (
        <>
          <Table
            label="Conversations"
            columns={COLUMNS}
            rows={items}
            keyOf={({ conversation }) => conversation}
            empty={<Empty title="No conversations yet" />}
          />
          <Pager next={next} />
        </>
      )}
    </Loaded>
  );
}

function Definition({ of: spec }: { of: AgentSpec | undefined }): ReactNode {
  if (!spec) return <Empty title="No definition is in force" />;
  const limits = Object.entries(spec.limits ?? {}).map(([name, limit]) => `${name} ${limit}`);
  return (
    <>
      <Facts
        of={{
          Model: spec.model,
          ...describeRights(spec),
          "Asks a person before": spec.confirm?.join(", "),
          Skills: spec.skills?.join(", "),
          "Limits of a turn": limits.join(", "),
        }}
      />
      {spec.instructions && (
        <Section title="Instructions">
          <Code text={spec.instructions} />
        </Section>
      )}
    </>
  );
}
