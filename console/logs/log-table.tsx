import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { LogQuery, LogRecord } from "../../proto/api/admin.ts";
import { isServerError } from "../../proto/telemetry/grpc.ts";
import { useFilters } from "../data/hooks.ts";
import { Badge, Status, toneOf } from "../ui/badge.tsx";
import { formatCount, formatMs } from "../ui/format.ts";
import { Pager } from "../ui/paging.tsx";
import { Empty, Loaded, Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";
import { useLog } from "./use-log.ts";

export function Outcome({ of: { verdict, status, grpcStatus, level } }: { of: LogRecord }): ReactNode {
  if (status === undefined) return <Status of={String(level ?? "log")} />;
  if (verdict && verdict !== "allowed") return <Badge tone={toneOf(verdict)}>{`${status} ${verdict}`}</Badge>;
  if (grpcStatus && grpcStatus !== "OK")
    return <Badge tone={isServerError(grpcStatus) ? "bad" : "warn"}>{grpcStatus}</Badge>;
  return <Badge tone={status >= 500 ? "bad" : status >= 400 ? "warn" : "neutral"}>{String(status)}</Badge>;
}

/** A request, a tool call or a line of a module's log, in one line. */
export function summaryOf({ message, tool, model, method, host, connection, path }: LogRecord): string {
  return String(message ?? tool ?? model ?? `${method} ${host ?? connection ?? ""}${path ?? ""}`);
}

/** Identifies a record among those of its request. */
export function recordKey({ at, call, model }: LogRecord): string {
  return String(call ?? `${model ? "model-" : ""}${Date.parse(at)}`);
}

function Summary({ record }: { record: LogRecord }): ReactNode {
  if (!record.requestId || "message" in record) return <span className="mono lines">{summaryOf(record)}</span>;
  const to = `/traffic/${encodeURIComponent(record.requestId)}?${new URLSearchParams({ record: recordKey(record) })}`;
  return (
    <Link className="row-link mono" to={to} state={record}>
      {summaryOf(record)}
    </Link>
  );
}

type Row = { readonly key: string; readonly record: LogRecord };

const COLUMNS: Column<Row>[] = [
  { title: "Time", shape: "fit", cell: ({ record }) => <Time at={record.at} as="clock" /> },
  { title: "Outcome", shape: "fit", cell: ({ record }) => <Outcome of={record} /> },
  { title: "What", shape: "fill", cell: ({ record }) => <Summary record={record} /> },
  { title: "Caller", shape: "fit", minor: true, cell: ({ record }) => String(record.caller ?? "") },
  {
    title: "Through",
    shape: "fit",
    minor: true,
    cell: ({ record }) => String(record.connection ?? record.module ?? ""),
  },
  {
    title: "Took",
    shape: "number",
    minor: true,
    cell: ({ record: { totalMs } }) => totalMs !== undefined && formatMs(totalMs),
  },
];

/** Records have no id. Duplicates are numbered from the oldest, so that keys stay stable as new records arrive. */
function rowsOf(records: readonly LogRecord[]): Row[] {
  const seen = new Map<string, number>();
  const keyed = records.toReversed().map((record) => {
    const baseKey = `${record.at} ${record.requestId}`;
    seen.set(baseKey, (seen.get(baseKey) ?? 0) + 1);
    return { key: `${baseKey} ${seen.get(baseKey)}`, record };
  });
  return keyed.reverse();
}

export function Records({ of, empty }: { of: readonly LogRecord[]; empty?: ReactNode }): ReactNode {
  return (
    <div className="log">
      <Table label="Log" columns={COLUMNS} rows={rowsOf(of)} keyOf={({ key }) => key} empty={empty} />
    </div>
  );
}

interface LogTableProps {
  /** With a `limit`, only so many of the newest are shown, with no further pages. */
  readonly query: LogQuery;
  readonly paused?: boolean;
  readonly empty?: ReactNode;
}

/** The log, live. It pauses while it has the keyboard's focus. */
export function LogTable({
  query,
  paused,
  empty = <Empty title="Nothing has been logged" />,
}: LogTableProps): ReactNode {
  const [{ cursor }] = useFilters();
  const [hasFocus, setFocus] = useState(false);
  const isPaged = query.limit === undefined;
  const log = useLog(isPaged ? { ...query, cursor } : query, !paused && !hasFocus);
  return (
    <Loaded from={log}>
      {({ items, dropped, more, cursor: older }) => (
        <div className="stack">
          {dropped > 0 && (
            <Notice tone="warn">{formatCount(dropped)} records of this span were lost at a full outbox.</Notice>
          )}
          <div onFocusCapture={() => setFocus(true)} onBlurCapture={() => setFocus(false)}>
            <Records of={items} empty={more ? <Empty title="Nothing among the records searched so far" /> : empty} />
          </div>
          {isPaged && <Pager next={more ? older : undefined} labels={["Newest", "Older"]} />}
        </div>
      )}
    </Loaded>
  );
}
