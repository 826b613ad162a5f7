import type { ReactNode } from "react";
import { Link } from "react-router";
import type { AgentView } from "../../proto/agent/port.ts";
import { api } from "../data/api.ts";
import { Badge, Status } from "../ui/badge.tsx";
import { Page } from "../ui/page.tsx";
import { PagedTable } from "../ui/paged-table.tsx";
import { TextFilter } from "../ui/paging.tsx";
import { Empty } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";

const COLUMNS: Column<AgentView>[] = [
  {
    title: "Name",
    shape: "fit",
    cell: ({ name }) => (
      <Link className="row-link" to={`/agents/${name}`}>
        {name}
      </Link>
    ),
  },
  {
    title: "Status",
    shape: "fit",
    cell: ({ status, approval }) => (
      <>
        <Status of={status} /> {approval && status === "active" && <Badge tone="warn">a change waits</Badge>}
      </>
    ),
  },
  { title: "Description", shape: "fill", minor: true, cell: ({ description }) => description },
  { title: "From", shape: "fit", minor: true, cell: ({ owner }) => (owner === "file" ? "pcx.yaml" : "the API") },
];

export default function AgentsPage(): ReactNode {
  return (
    <Page
      title="Agents"
      description="Models with instructions and rights of their own. Each call that one makes is checked."
    >
      <div className="filters">
        <TextFilter name="search" label="Search by name" />
      </div>
      <PagedTable
        label="Agents"
        source={["agents"]}
        read={(query) => api.agents.list(query)}
        columns={COLUMNS}
        keyOf={({ name }) => name}
        empty={
          <Empty title="No agents yet">
            Declare one under <code>agents</code> in <code>pcx.yaml</code>, or run <code>pcx agent put NAME FILE</code>.
          </Empty>
        }
      />
    </Page>
  );
}
