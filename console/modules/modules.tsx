import type { ReactNode } from "react";
import { Link } from "react-router";
import type { ModuleInfo } from "../../client/index.ts";
import { api } from "../data/api.ts";
import { Status } from "../ui/badge.tsx";
import { Page } from "../ui/page.tsx";
import { PagedTable } from "../ui/paged-table.tsx";
import { TextFilter } from "../ui/paging.tsx";
import { Empty } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";
import { grantsOf, originOf } from "./grants.ts";

function kindsOf(module: ModuleInfo, side: "asked" | "given"): ReactNode {
  if (module.source) return side === "given" ? `the connection ${module.source.connection}` : "a connection";
  const kinds = grantsOf(module).flatMap((row) => (row[side].length > 0 ? row.title.toLowerCase() : []));
  return kinds.join(", ") || <span className="muted">{module[side] ? "nothing" : "not known"}</span>;
}

const COLUMNS: Column<ModuleInfo>[] = [
  {
    title: "Name",
    shape: "fit",
    cell: ({ name }) => (
      <Link className="row-link" to={`/modules/${name}`}>
        {name}
      </Link>
    ),
  },
  { title: "Status", shape: "fit", cell: ({ status }) => <Status of={status} /> },
  { title: "Description", shape: "fill", minor: true, cell: ({ problem, description }) => problem ?? description },
  { title: "Asks for", shape: "fit", minor: true, cell: (module) => kindsOf(module, "asked") },
  { title: "Was given", shape: "fit", minor: true, cell: (module) => kindsOf(module, "given") },
  { title: "From", shape: "fit", cell: originOf },
  { title: "Tools", shape: "number", cell: ({ tools }) => tools.length },
];

export default function ModulesPage(): ReactNode {
  return (
    <Page title="Modules" description="Every tool belongs to a module, and a module can do only what it was given.">
      <div className="filters">
        <TextFilter name="search" label="Search by name" />
      </div>
      <PagedTable
        label="Modules"
        source={["modules"]}
        read={(query) => api.modules.list(query)}
        columns={COLUMNS}
        keyOf={({ name }) => name}
        empty={<Empty title="No further modules" />}
      />
    </Page>
  );
}
