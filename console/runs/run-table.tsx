import type { ReactNode } from "react";
import { Link } from "react-router";
import type { RunSummary } from "../../client/index.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { Badge, Status } from "../ui/badge.tsx";
import { Pager, SelectFilter } from "../ui/paging.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";
import { durationOf, runPath } from "../workflows/steps.ts";

const STATUSES = {
  "": "Any status",
  pending: "Pending",
  running: "Running",
  waiting: "Waiting",
  held: "Held by a restore",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
  outcome_unknown: "Outcome unknown",
};
const KINDS = { "": "Real and dry", false: "Only real", true: "Only dry" };

const COLUMNS: Column<RunSummary>[] = [
  {
    title: "Run of",
    shape: "fit",
    cell: ({ id, workflow, dry }) => (
      <>
        <Link className="row-link" to={runPath(id)}>
          {workflow}
        </Link>{" "}
        {dry && <Badge>dry</Badge>}
      </>
    ),
  },
  { title: "Status", shape: "fit", cell: ({ status, held }) => <Status of={held ? "held" : status} /> },
  { title: "Error", shape: "fill", minor: true, cell: ({ error }) => <span className="muted">{error?.detail}</span> },
  { title: "By", shape: "fit", minor: true, cell: ({ startedBy }) => startedBy },
  { title: "Started", shape: "fit", cell: ({ startedAt }) => <Time at={startedAt} as="clock" /> },
  { title: "Took", shape: "number", minor: true, cell: durationOf },
];

/** The runs of one workflow, or of all. */
export function RunTable({ workflow }: { workflow?: string }): ReactNode {
  const [{ status, dry, cursor: before }] = useFilters();
  const chosen = status === "held" ? { held: true } : { status: status as RunSummary["status"] };
  const query = { workflow, before, ...chosen, dry: dry ? dry === "true" : undefined };
  const page = useRead(["runs", query], () => api.runs.list(query), { everyMs: before ? false : 2 * SECOND });
  const none = status || dry ? "No run matches" : "No runs yet";
  return (
    <>
      <div className="filters">
        <SelectFilter name="status" label="Status" options={STATUSES} />
        <SelectFilter name="dry" label="Real or dry" options={KINDS} />
      </div>
      <Loaded from={page}>
        {({ items, next }) => (
          <>
            <Table
              label="Runs"
              columns={COLUMNS}
              rows={items}
              keyOf={({ id }) => id}
              empty={<Empty title={next ? "None among the runs searched so far" : none} />}
            />
            <Pager next={next} labels={["Newest", "Older"]} />
          </>
        )}
      </Loaded>
    </>
  );
}
