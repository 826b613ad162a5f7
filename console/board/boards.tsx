import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Board } from "../../proto/api/board.ts";
import { api } from "../data/api.ts";
import { TextField } from "../ui/inputs.tsx";
import { PagedTable } from "../ui/paged-table.tsx";
import { Empty } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";
import { ToolButton } from "./tool-button.tsx";

const COLUMNS: Column<Board>[] = [
  {
    title: "Board",
    shape: "fit",
    cell: ({ name }) => (
      <Link className="row-link" to={`/board/${name}`}>
        {name}
      </Link>
    ),
  },
  { title: "Description", shape: "fill", cell: ({ description }) => description },
  { title: "Created by", shape: "fit", minor: true, cell: ({ author }) => author },
  { title: "Created", shape: "number", minor: true, cell: ({ at }) => <Time at={at} /> },
];

export function Boards(): ReactNode {
  return (
    <PagedTable
      label="Boards"
      source={["boards"]}
      read={async ({ after, limit }) => (await api.boards.list({ after, limit })).items}
      columns={COLUMNS}
      keyOf={({ name }) => name}
      empty={<Empty title="No boards of tasks yet">People and agents share tasks and decisions on a board.</Empty>}
    />
  );
}

export function NewBoard(): ReactNode {
  return (
    <ToolButton tool="board.create" label="New board">
      <TextField name="name" label="Name" required hint="Letters, digits, '.', '_' or '-'." />
      <TextField name="description" label="Description" />
    </ToolButton>
  );
}
