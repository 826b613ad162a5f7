import type { ReactNode } from "react";
import { useParams } from "react-router";
import type { Difference } from "../../proto/api/admin.ts";
import { isJsonNumber, stringifyJson } from "../../proto/json.ts";
import { api } from "../data/api.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { Badge } from "../ui/badge.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { Pager, TextFilter } from "../ui/paging.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";

const ACTIONS = {
  create: <Badge tone="good">created</Badge>,
  update: <Badge tone="busy">changed</Badge>,
  delete: <Badge tone="bad">deleted</Badge>,
};
/** A commit with fewer changes gets no search box. */
const MIN_CHANGES_FOR_SEARCH = 10;

export default function Commit(): ReactNode {
  const { sequence = "" } = useParams();
  const [{ search, cursor }] = useFilters();
  const query = { search, after: cursor ? Number(cursor) : undefined };
  const commit = useRead(["commit", sequence, query], () => api.commits.get(Number(sequence), query), {
    everyMs: false,
  });
  return (
    <Page title={`Commit ${sequence}`} parent={{ label: "Audit", to: "/audit" }}>
      {(search || (commit.data?.total ?? MIN_CHANGES_FOR_SEARCH) >= MIN_CHANGES_FOR_SEARCH) && (
        <div className="filters">
          <TextFilter name="search" label="Search by name" />
        </div>
      )}
      <Loaded from={commit}>
        {({ author, at, reason, changes, next }) => (
          <>
            <Facts of={{ What: reason, Who: author, When: <Time at={at} as="exact" /> }} />
            {changes.length === 0 && <Empty title="No change matches" />}
            {changes.map((change, index) => (
              <Change key={index} of={change} />
            ))}
            <Pager next={next} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** Each value as text, by its keys joined with dots. */
function flatten(value: unknown, path = ""): [string, string][] {
  if (value === null || value === undefined) return [];
  if (typeof value !== "object" || isJsonNumber(value)) return [[path, String(value)]];
  const entries = Object.entries(value);
  if (entries.length === 0) return [[path, stringifyJson(value)]];
  if (!Array.isArray(value)) return entries.flatMap(([key, each]) => flatten(each, path ? `${path}.${key}` : key));
  return [[path, value.map((each) => (typeof each === "string" ? each : stringifyJson(each))).join("\n")]];
}

function Change({ of: { action, kind, name, before, after } }: { of: Difference }): ReactNode {
  const [old, now] = [new Map(flatten(before)), new Map(flatten(after))];
  const keys = [...new Set([...now.keys(), ...old.keys()])];
  const changed = keys.filter((key) => old.get(key) !== now.get(key) && key !== "workspace" && key !== "name");
  const side = (title: string, tone: string, values: Map<string, string>): Column<string> => ({
    title,
    cell: (key) =>
      values.has(key) && (
        <span className={`mono lines ${before && after ? `marked ${tone}` : ""}`}>{values.get(key)}</span>
      ),
  });
  const columns = [
    { title: "Key", cell: (key: string) => <span className="mono lines muted">{key}</span> },
    ...(before ? [side("Before", "bad", old)] : []),
    ...(after ? [side("After", "good", now)] : []),
  ];
  return (
    <div className="card stack change">
      <div className="row">
        <h2 className="lines">{`${kind} ${name}`}</h2>
        {ACTIONS[action]}
      </div>
      {changed.length > 0 && <Table label={`${kind} ${name}`} columns={columns} rows={changed} keyOf={(key) => key} />}
    </div>
  );
}
