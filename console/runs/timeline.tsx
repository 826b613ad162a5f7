import { type ReactNode, useEffect, useState } from "react";
import { Link } from "react-router";
import type { RunOutline } from "../../client/index.ts";
import { SECOND } from "../../proto/units.ts";
import type { OutlineStep } from "../../proto/workflow/api.ts";
import { useFilters } from "../data/hooks.ts";
import { formatMs } from "../ui/format.ts";
import { Pager, SelectFilter, TextFilter } from "../ui/paging.tsx";
import { Empty } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { durationOf, runPath, statusOf, toneOfStep } from "../workflows/steps.ts";
import { StepStatus } from "./step-panel.tsx";

const PAGE_ROWS = 100;

function useNow(isTicking: boolean): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = isTicking ? setInterval(() => tick(Date.now()), SECOND) : undefined;
    return () => clearInterval(timer);
  }, [isTicking]);
  return Date.now();
}

/** Each step as a bar, in the order in which they began. */
export function Timeline({ run }: { run: RunOutline }): ReactNode {
  const [{ search = "", status, cursor }] = useFilters();
  const now = useNow(!run.endedAt);
  const timeOf = (at: string | undefined): number => (at ? Date.parse(at) : now);
  const start = timeOf(run.startedAt);
  const spanMs = Math.max(1, timeOf(run.endedAt) - start);
  const share = (ms: number): string => `${Math.min(100, Math.max(0, (100 * ms) / spanMs))}%`;

  const columns: Column<OutlineStep>[] = [
    {
      title: "Step",
      shape: "fit",
      cell: ({ id }) => (
        <Link className="row-link" to={runPath(run.id, id)}>
          {id}
        </Link>
      ),
    },
    { title: "Status", shape: "fit", cell: (step) => <StepStatus of={step} /> },
    {
      title: `From the start to ${formatMs(spanMs)}`,
      shape: "fill",
      minor: true,
      cell: ({ startedAt, endedAt, ...step }) =>
        startedAt && (
          <div
            className={`bar ${toneOfStep(statusOf(step))}`}
            style={{
              marginLeft: `min(${share(timeOf(startedAt) - start)}, 100% - 3px)`,
              width: share(timeOf(endedAt) - timeOf(startedAt)),
            }}
          />
        ),
    },
    { title: "Took", shape: "number", cell: durationOf },
  ];
  const steps = run.steps
    .filter((step) => step.id.toLowerCase().includes(search.toLowerCase()) && (!status || statusOf(step) === status))
    .sort((a, b) => timeOf(a.startedAt) - timeOf(b.startedAt));
  const from = Number(cursor) || 0;
  const statuses = run.steps.map(statusOf).map((each) => [each, each.replace("_", " ")]);
  return (
    <>
      <div className="filters">
        <TextFilter name="search" label="Search by name" />
        <SelectFilter name="status" label="Status" options={{ "": "Any status", ...Object.fromEntries(statuses) }} />
      </div>
      <div className="log">
        <Table
          label="Steps"
          columns={columns}
          rows={steps.slice(from, from + PAGE_ROWS)}
          keyOf={({ id }) => id}
          empty={<Empty title="No step matches" />}
        />
      </div>
      <Pager next={steps.length > from + PAGE_ROWS ? from + PAGE_ROWS : undefined} />
    </>
  );
}
