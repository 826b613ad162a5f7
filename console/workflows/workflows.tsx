import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Workflow } from "../../client/index.ts";
import { api } from "../data/api.ts";
import { RunTable } from "../runs/run-table.tsx";
import { Badge, Status } from "../ui/badge.tsx";
import { Page } from "../ui/page.tsx";
import { PagedTable } from "../ui/paged-table.tsx";
import { TextFilter } from "../ui/paging.tsx";
import { Empty } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Time } from "../ui/time.tsx";

const TABS = { workflows: "Workflows", runs: "All runs" };

const COLUMNS: Column<Workflow>[] = [
  {
    title: "Name",
    shape: "fit",
    cell: ({ name }) => (
      <Link className="row-link" to={`/workflows/${name}`}>
        {name}
      </Link>
    ),
  },
  {
    title: "Status",
    shape: "fit",
    cell: ({ status, approval, active }) => (
      <>
        <Status of={status} /> {approval && active && <Badge tone="warn">a change waits</Badge>}
      </>
    ),
  },
  { title: "Description", shape: "fill", minor: true, cell: ({ description }) => description },
  { title: "Starts", shape: "fit", minor: true, cell: ({ triggers }) => triggers.join(", ") || "when asked" },
  { title: "Next run", shape: "fit", minor: true, cell: ({ nextRunAt }) => nextRunAt && <Time at={nextRunAt} /> },
];

export default function WorkflowsPage(): ReactNode {
  const tab = useTab(TABS);
  return (
    <Page
      title="Workflows"
      description="Graphs of tool calls. Each runs only once a person has approved what it may call."
    >
      <Tabs label="Workflows and runs" tabs={TABS} />
      {tab === "runs" && <RunTable />}
      {tab === "workflows" && (
        <>
          <div className="filters">
            <TextFilter name="search" label="Search by name" />
          </div>
          <PagedTable
            label="Workflows"
            source={["workflows"]}
            read={(query) => api.workflows.list(query)}
            columns={COLUMNS}
            keyOf={({ name }) => name}
            empty={
              <Empty title="No workflows yet">
                Add one with <code>pcx workflow add FILE</code>, or list its file in <code>pcx.yaml</code>.
              </Empty>
            }
          />
        </>
      )}
    </Page>
  );
}
