import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { LogQuery, LogRecord } from "../../proto/api/admin.ts";
import { exactDollars } from "../../proto/models/money.ts";
import { isServerError } from "../../proto/telemetry/grpc.ts";
import { useFilters } from "../data/hooks.ts";
import { useIsConnected } from "../data/online.ts";
import { Badge, Status, toneOf } from "../ui/badge.tsx";
import { Button } from "../ui/button.tsx";
import { formatCount, formatMs } from "../ui/format.ts";
import { Pager } from "../ui/paging.tsx";
import { Empty, Loaded, Notice } from "../ui/states.tsx";
import { type Column, Table } from "../ui/table.tsx";
import { Time } from "../ui/time.tsx";
import { useLog } from "./use-log.ts";

const HTTPS_PORT = 443;

export function Outcome({ of: { verdict, status, grpcStatus, level } }: { of: LogRecord }): ReactNode {
  if (status === undefined) return <Status of={String(level ?? "log")} />;
  if (verdict && verdict !== "allowed") return <Badge tone={toneOf(verdict)}>{`${status} ${verdict}`}</Badge>;
  if (grpcStatus && grpcStatus !== "OK")
    return <Badge tone={isServerError(grpcStatus) ? "bad" : "warn"}>{grpcStatus}</Badge>;
  return <Badge tone={status >= 500 ? "bad" : status >= 400 ? "warn" : "neutral"}>{String(status)}</Badge>;
}

/** A request, a tool call or a line of a module's log, in one line. */
export function summaryOf(record: LogRecord): string {
  return String(record.message ?? record.tool ?? record.model ?? `${record.method} ${targetOf(record)}`);
}

/** As the upstream was asked. A request that was refused before it had one shows what the gateway was asked. */
function targetOf({ method, host, port, connection, basePath = "", path = "" }: LogRecord): string {
  if (host === undefined) return `${connection === undefined ? "" : `/c/${connection}`}${path}`;
  const name = host.includes(":") && !host.startsWith("[") ? `[${host}]` : host;
  const showsPort = port !== undefined && (port !== HTTPS_PORT || method === "CONNECT");
  return `${name}${showsPort ? `:${port}` : ""}${basePath}${path}`;
}

/** How it came, where that is not as a plain request. */
export function Manner({ of: { intercepted, grpcStatus } }: { of: LogRecord }): ReactNode {
  return (
    <>
      {intercepted && <Badge>intercepted</Badge>} {grpcStatus && <Badge>gRPC</Badge>}
    </>
  );
}

/** Identifies a record among those of its request. */
export function recordKey({ at, call, model }: LogRecord): string {
  return String(call ?? `${model ? "model-" : ""}${Date.parse(at)}`);
}

function Summary({ record }: { record: LogRecord }): ReactNode {
  if (!record.requestId || "message" in record) return <span className="mono lines">{summaryOf(record)}</span>;
  const to = `/traffic/${encodeURIComponent(record.requestId)}?${new URLSearchParams({ record: recordKey(record) })}`;
  return (
    <Link className="row-link mono" title={summaryOf(record)} to={to} state={record}>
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
    cell: ({ record }) => (
      <>
        {record.connection ?? record.module} <Manner of={record} />
      </>
    ),
  },
  {
    title: "Took",
    shape: "number",
    minor: true,
    cell: ({ record: { totalMs } }) => totalMs !== undefined && formatMs(totalMs),
  },
];

const COST: Column<Row> = {
  title: "Cost",
  shape: "number",
  minor: true,
  cell: ({ record: { cost } }) => (typeof cost === "number" ? exactDollars(cost) : cost === null && "unknown"),
};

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
  const columns = of.some((record) => "cost" in record) ? [...COLUMNS, COST] : COLUMNS;
  return (
    <div className="log">
      <Table label="Log" columns={columns} rows={rowsOf(of)} keyOf={({ key }) => key} empty={empty} />
    </div>
  );
}

interface LogTableProps {
  /** With a `limit`, only so many of the newest are shown, with no further pages. */
  readonly query: LogQuery;
  readonly empty?: ReactNode;
}

/** The log, live. It holds still while it has the keyboard's focus. */
export function LogTable({ query, empty = <Empty title="Nothing has been logged" /> }: LogTableProps): ReactNode {
  const [{ cursor, paused }, change] = useFilters();
  const isPaged = query.limit === undefined;
  const asked = isPaged ? { ...query, cursor } : query;
  // By query, since a row that is replaced while it has the focus reports no blur.
  const [focusedIn, setFocusedIn] = useState<string>();
  const isHeld = focusedIn === JSON.stringify(asked);
  const isPaused = isPaged && Boolean(paused);
  const log = useLog(asked, !isPaused && !isHeld);
  const isFailing = !useIsConnected() || log.isError;
  const stillness =
    (isPaused && "Paused") || (isFailing && "Not updating") || (isHeld && "Held while a row has the focus");
  return (
    <Loaded from={log}>
      {({ items, dropped, more, cursor: older }) => (
        <div className="stack">
          {isPaged && cursor === undefined && (
            <div className="row end">
              <span className={stillness ? "dot neutral" : "dot good"}>{stillness || "Live"}</span>
              <Button onClick={() => change({ paused: paused ? undefined : "1" })}>
                {paused ? "Resume" : "Pause"}
              </Button>
            </div>
          )}
          {dropped > 0 && (
            <Notice tone="warn">{formatCount(dropped)} records of this span were lost at a full outbox.</Notice>
          )}
          <div onFocusCapture={() => setFocusedIn(JSON.stringify(asked))} onBlurCapture={() => setFocusedIn(undefined)}>
            <Records of={items} empty={more ? <Empty title="Nothing among the records searched so far" /> : empty} />
          </div>
          {isPaged && <Pager next={more ? older : undefined} labels={["Newest", "Older"]} />}
        </div>
      )}
    </Loaded>
  );
}
