import type { ReactNode } from "react";
import { Link } from "react-router";
import type { ModuleInfo } from "../../client/index.ts";
import type { Version } from "../../proto/api/custom-modules.ts";
import { api } from "../data/api.ts";
import { useFilters } from "../data/hooks.ts";
import { useSession } from "../data/session.ts";
import { Badge, Status } from "../ui/badge.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";
import { CodeReview } from "./code-review.tsx";

/** A custom module's versions, above the code of the one in the URL's `?number=`. */
export function Versions({ module: { name, versions = [] } }: { module: ModuleInfo }): ReactNode {
  const [filters] = useFilters();
  const { can } = useSession();
  const shown = versions.find(({ number }) => number === Number(filters.number)) ?? (versions.at(-1) as Version);
  const columns: Column<Version>[] = [
    {
      title: "Version",
      shape: "fit",
      cell: ({ number, version }) => (
        <Link className="row-link" to={`?tab=versions&number=${number}`} aria-current={number === shown.number}>
          {version} <span className="muted">#{number}</span>
        </Link>
      ),
    },
    {
      title: "Status",
      cell: ({ status }) => (status === "serving" ? <Badge tone="good">serving</Badge> : <Status of={status} />),
    },
    { title: "Tests", minor: true, cell: ({ tests }) => tests },
    { title: "Installed by", minor: true, cell: ({ installedBy }) => installedBy },
    { title: "Installed", minor: true, cell: ({ installedAt }) => <Time at={installedAt} /> },
    {
      title: "Action",
      shape: "number",
      cell: ({ status, number, version, approval }) =>
        status === "approved" && can.approve ? (
          <ActionButton
            label="Roll back"
            title={`Let ${version} serve?`}
            act={() => api.modules.rollback(name, { number })}
          >
            <p>It was approved before, and takes over at once with the rights that it had.</p>
          </ActionButton>
        ) : (
          <Link to={`/approvals/${approval}`}>See the request</Link>
        ),
    },
  ];
  return (
    <>
      <Table label="Versions" columns={columns} rows={versions.toReversed()} keyOf={({ number }) => number} />
      <CodeReview name={name} number={shown.number} />
    </>
  );
}
