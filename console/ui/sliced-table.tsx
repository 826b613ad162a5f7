import type { ComponentProps, ReactNode } from "react";
import { useFilters } from "../data/hooks.ts";
import { Pager } from "./paging.tsx";
import { Table } from "./table.tsx";

const PAGE_ROWS = 50;

/** A list that was read whole, to be sorted here, and is shown a page at a time. */
export function SlicedTable<Row>({ rows, ...table }: ComponentProps<typeof Table<Row>>): ReactNode {
  const [{ cursor }] = useFilters();
  const start = Number(cursor) < rows.length ? Number(cursor) : 0;
  const end = start + PAGE_ROWS;
  return (
    <>
      <Table {...table} rows={rows.slice(start, end)} />
      <Pager next={end < rows.length ? end : undefined} />
    </>
  );
}
