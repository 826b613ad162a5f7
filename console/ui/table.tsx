import type { ReactNode } from "react";

export interface Column<Row> {
  readonly title: string;
  cell(row: Row): ReactNode;
  /** `number` is set to the right, `fit` does not wrap, and `fill` takes the spare room and is cut to one line. */
  readonly shape?: "number" | "fit" | "fill";
  /** Whether the column is hidden on a phone. */
  readonly minor?: boolean;
}

interface TableProps<Row> {
  readonly label: string;
  readonly columns: readonly Column<Row>[];
  readonly rows: readonly Row[];
  keyOf(row: Row): string | number;
  /** Shown in place of a table with no rows. */
  readonly empty?: ReactNode;
}

/** A link of the class `row-link` covers its whole row. */
export function Table<Row>({ label, columns, rows, keyOf, empty }: TableProps<Row>): ReactNode {
  if (rows.length === 0 && empty) return empty;
  const classOf = ({ shape, minor }: Column<Row>): string => `${shape ?? ""} ${minor ? "minor" : ""}`;
  return (
    <div className="table">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.title} scope="col" className={classOf(column)}>
                {column.title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map((column) => (
                <td key={column.title} className={classOf(column)}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
