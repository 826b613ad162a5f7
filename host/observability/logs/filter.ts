import { z } from "zod";
import type { LogName } from "../../../mesh/mesh.ts";
import { seekerOf } from "../../../mesh/terms.ts";
import type { LogQuery, LogRecord } from "../../../proto/api/admin.ts";
import { PcxError } from "../../../proto/failure.ts";
import { callerNameOf } from "../../../proto/module/relay.ts";
import { parseDuration } from "../../../proto/units.ts";

export interface LogFilter {
  readonly logs: readonly LogName[];
  readonly sinceMs: number;
  /** Text that a matching line must hold. Looking for it is far cheaper than parsing the line. */
  readonly needles: readonly string[];
  /** Whether any of the records with these terms may match. */
  mayMatch(terms: Buffer, log: LogName): boolean;
  matches(record: LogRecord, log: LogName): boolean;
}

/** A record's verdict is no term, so what a limit turned away is sought by its status. */
const LIMIT_SEEKERS = [429, 503].map((status) => seekerOf({ status }));

function logsFor({ denied, limited, calls, usage, module }: LogQuery): LogName[] {
  if (usage) return ["usage"];
  if (limited) return denied ? ["traffic", "refusals"] : ["traffic"];
  if (denied) return ["refusals"];
  if (calls) return ["calls", "refusals"];
  return module === undefined ? ["traffic", "refusals"] : ["modules", "traffic", "refusals"];
}

function timeOf(since: string): number {
  const ago = parseDuration(since);
  if (ago !== undefined) return Date.now() - ago;
  const time = z.iso.date().safeParse(since.slice(0, 10)).success ? Date.parse(since) : Number.NaN;
  if (!Number.isNaN(time)) return time;
  throw new PcxError(
    "invalid",
    `since: "${since}" is neither a duration, such as 15min, nor a time, such as 2027-01-31T09:00Z`,
  );
}

export function filterOf(query: LogQuery, workspace: string | undefined): LogFilter {
  const { caller, connection, module, requestId, status, since, calls } = query;
  const fields = { requestId, caller, connection, module, workspace };
  const wanted = Object.entries(fields).filter(([, value]) => value !== undefined);
  // What the module said and what it sent itself, without what it did for others.
  const isOwnLog = module !== undefined && !calls && !query.denied && !query.limited;
  const statusStart = status?.replace(/xx/i, "");
  const sinceMs = since === undefined ? 0 : timeOf(since);
  const mayHold = seekerOf({
    ...fields,
    ...(statusStart && { [statusStart.length === 1 ? "statusClass" : "status"]: Number(statusStart) }),
  });
  const wantsOnlyLimited = (log: LogName): boolean => query.limited === true && log === "traffic";
  return {
    logs: logsFor(query),
    sinceMs,
    needles: [
      ...wanted.map(([field, value]) => `"${field}":${JSON.stringify(value)}`),
      ...(statusStart ? [`"status":${statusStart}`] : []),
    ],
    mayMatch: (terms, log) => mayHold(terms) && (!wantsOnlyLimited(log) || LIMIT_SEEKERS.some((seek) => seek(terms))),
    matches: (record, log) =>
      (!wantsOnlyLimited(log) || record.verdict === "limited") &&
      wanted.every(([field, value]) => record[field] === value) &&
      (!statusStart || String(record.status).startsWith(statusStart)) &&
      (!isOwnLog || "message" in record || record.caller === callerNameOf(module)) &&
      (!calls || "tool" in record) &&
      (sinceMs === 0 || Date.parse(record.at) >= sinceMs),
  };
}
