import type { QueryKey } from "@tanstack/react-query";
import type { ReactNode } from "react";
import type { NamesQuery } from "../../proto/api/paging.ts";
import { useFilters, useRead } from "../data/hooks.ts";
import { Pager } from "./paging.tsx";
import { Empty, Loaded } from "./states.tsx";
import { type Column, Table } from "./table.tsx";

const PAGE_ROWS = 50;

interface PagedTableProps<Row> {
  readonly label: string;
  /** The query key: all that `read` depends on, besides the URL's `?cursor=` and `?search=`. */
  readonly source: QueryKey;
  read(query: NamesQuery): Promise<Row[]>;
  readonly columns: readonly Column<Row>[];
  keyOf(row: Row): string;
  readonly empty: ReactNode;
  readonly everyMs?: number;
}

/** A list whose next page is asked for with the key of the last row. */
export function PagedTable<Row>({ source, read, everyMs, empty, ...table }: PagedTableProps<Row>): ReactNode {
  const [{ cursor: after, search }] = useFilters();
  const page = useRead([...source, after, search], () => read({ after, search, limit: PAGE_ROWS + 1 }), { everyMs });
  return (
    <Loaded from={page}>
      {(rows) => (
        <>
          <Table
            {...table}
            rows={rows.slice(0, PAGE_ROWS)}
            empty={search ? <Empty title="No name holds that text" /> : empty}
          />
          <Pager next={rows.length > PAGE_ROWS ? table.keyOf(rows[PAGE_ROWS - 1] as Row) : undefined} />
        </>
      )}
    </Loaded>
  );
}
