import type { ReactNode } from "react";
import { Link } from "react-router";
import type { CommitSummary } from "../../proto/api/history.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { formatCount } from "../ui/format.ts";
import { Page } from "../ui/page.tsx";
import { Pager, TextFilter } from "../ui/paging.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";

function touchedBy({ changes, total }: CommitSummary): string {
  const named = changes.map(({ kind, name }) => `${kind} ${name}`.trim()).join(", ");
  return total > changes.length ? `${formatCount(total)} changes: ${named}, …` : named;
}

const COLUMNS: Column<CommitSummary>[] = [
  { title: "When", shape: "fit", cell: ({ at }) => <Time at={at} /> },
  { title: "Who", shape: "fit", cell: ({ author }) => author },
  {
    title: "What",
    shape: "fill",
    cell: (commit) => (
      <>
        <Link className="row-link" to={`/audit/${commit.sequence}`}>
          {commit.reason}
        </Link>
        {commit.total > 1 && <span className="muted minor"> · {touchedBy(commit)}</span>}
      </>
    ),
  },
  { title: "Commit", shape: "number", minor: true, cell: ({ sequence }) => sequence },
];

export default function Audit(): ReactNode {
  const [{ search, author, caller, connection, cursor }] = useFilters();
  const query = { search, author, caller, connection, before: cursor ? Number(cursor) : undefined };
  // One commit can hold a whole file's worth of changes, so the list is not polled.
  const page = useRead(["commits", query], () => api.commits.list(query), { everyMs: false });
  const nothing = search || author || caller || connection ? "Nothing matches" : "Nothing has been changed yet";
  return (
    <Page title="Audit" description="Who changed what. Secrets are never part of it.">
      <div className="filters">
        <TextFilter name="search" label="What" />
        <TextFilter name="author" label="Who" />
        <TextFilter name="caller" label="Of caller" />
        <TextFilter name="connection" label="Of connection" />
      </div>
      <Loaded from={page}>
        {({ items, next }) => (
          <>
            <Table
              label="Changes"
              columns={COLUMNS}
              rows={items}
              keyOf={({ sequence }) => sequence}
              empty={<Empty title={next ? "Nothing among the changes searched so far" : nothing} />}
            />
            <Pager next={next} labels={["Newest", "Older"]} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
