import { setTimeout as sleep } from "node:timers/promises";
import { type Command, Option } from "commander";
import type { AuditEntry, LogPage, LogQuery, LogRecord } from "../../client/index.ts";
import { PcxError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { exactDollars } from "../../proto/models/money.ts";
import { parseDuration } from "../../proto/units.ts";
import { action, count, type Invocation } from "../action.ts";
import type { FollowOptions, Reader } from "../follow.ts";
import { describeDifference, type Output } from "../output.ts";

const SHOWN_TO_PEOPLE = 100;
const PAGE = 1000;
const FOLLOW_MS = 200;

type Filter = Omit<LogQuery, "order" | "cursor" | "limit">;
type ReadOptions = FollowOptions & { readonly limit?: number };

export function addLogCommands(program: Command): void {
  const logs = program
    .command("logs")
    .description("show the whole fleet's traffic and refusals, oldest first")
    .option("--denied", "only refusals")
    .option("--limited", "only requests that a limit turned away; with --denied, both")
    .option("--calls", "tool calls, in place of traffic")
    .option("--usage", "each model call's tokens and cost, in place of traffic")
    .option("--module <name>", "that module's own log, in place of traffic")
    .option("--caller <name>", "only this caller's")
    .option("--connection <name>", "only this connection's")
    .option("--status <status>", "such as 403 or 5xx")
    .option("--since <when>", "a time, or a duration such as 15min")
    .option("--request-id <id>", "a reply's pcx-request-id")
    .option(
      "-n, --limit <count>",
      `only the newest so many (default: ${SHOWN_TO_PEOPLE}; all with --json or --since)`,
      count,
    );
  withFollowOptions(logs, "a cursor of the API, or of a cursor file").action(action(showLogs));

  const audit = program
    .command("audit")
    .description("show who changed what, oldest first")
    .option("-n, --limit <count>", `only the newest so many, up to ${PAGE} (default: all)`, count);
  withFollowOptions(audit, "the number of a change").action(action(showAudit));
}

function withFollowOptions(command: Command, cursor: string): Command {
  return command
    .option("-f, --follow", "go on showing new records, and reconnect if the host goes away")
    .addOption(new Option("--cursor <cursor>", `show all that came after ${cursor}`).conflicts("cursorFile"))
    .option("--cursor-file <file>", "go on from the cursor in this file, if there is one, and keep it up to date");
}

async function readerFor({ options, output }: Invocation<FollowOptions>): Promise<Reader> {
  const { Reader } = await import("../follow.ts");
  return new Reader(options, output);
}

async function showLogs(invocation: Invocation<Filter & ReadOptions>): Promise<void> {
  const { output, command } = invocation;
  const { limit: asked, follow, cursor: _, cursorFile: __, since, ...filter } = command.opts<Filter & ReadOptions>();
  const reader = await readerFor(invocation);
  const limit = asked ?? (output.json || since ? undefined : SHOWN_TO_PEOPLE);
  if (reader.cursor === undefined && limit !== undefined) {
    await showNewest(reader, output, { ...filter, since }, limit, asked === undefined);
    if (!follow) return;
  }
  // A duration counts back from each request, so once there is a cursor it would hide what came during an outage.
  let from = reader.cursor === undefined ? since : undefined;
  for (let { cursor } = reader; ; ) {
    const page = await reader.ask((client) =>
      client.logs({ ...filter, since: from, order: "oldest", limit: PAGE, cursor }),
    );
    await show(output, page);
    cursor = page.cursor;
    if (page.items.length > 0 || !page.more) reader.moveTo(cursor);
    if (page.more) continue;
    if (!follow) return;
    if (parseDuration(from ?? "") !== undefined) from = undefined;
    await sleep(FOLLOW_MS);
  }
}

async function showNewest(
  reader: Reader,
  output: Output,
  filter: Filter,
  limit: number,
  sayIfCut: boolean,
): Promise<void> {
  const pages: LogPage[] = [];
  let left = limit;
  do {
    const query = { ...filter, limit: Math.min(left, PAGE), cursor: pages.at(-1)?.cursor };
    const page = await reader.ask((client) => client.logs(query));
    pages.push(page);
    left -= page.items.length;
  } while (left > 0 && pages.at(-1)?.more);
  if (sayIfCut && pages.at(-1)?.more) output.note(`These are the newest ${limit}; use --limit or --since for more.`);
  for (const page of pages.toReversed()) await show(output, { ...page, items: page.items.toReversed() });
  reader.moveTo(pages[0]?.live as string);
}

async function showAudit(invocation: Invocation<ReadOptions>): Promise<void> {
  const { options, output } = invocation;
  const reader = await readerFor(invocation);
  if (!/^\d{1,15}$/.test(reader.cursor ?? "0"))
    throw new PcxError("invalid", `"${reader.cursor}" is no cursor of the audit log; give the number of a change`);
  const onlyNewest = reader.cursor === undefined && options.limit !== undefined;
  let query = onlyNewest ? { limit: options.limit } : { after: Number(reader.cursor ?? 0), limit: PAGE };
  for (;;) {
    const { items, next, cursor } = await reader.ask((client) => client.audit(query));
    await output.many(items, describeCommit);
    reader.moveTo(String(cursor));
    query = { after: next ?? cursor, limit: PAGE };
    if (next !== undefined) continue;
    if (!options.follow) return;
    await sleep(FOLLOW_MS);
  }
}

function show(output: Output, { items, dropped, expired }: LogPage): Promise<void> {
  if (expired) output.note("Records are missing here: they passed log.retention before they were read.");
  if (dropped > 0) output.note(`${dropped} records are missing here: an outbox was full, or its disk was.`);
  return output.many(items, describeRecord);
}

function describeRecord(record: LogRecord): string {
  const { at, workspace, caller, connection, host, port, path = "", totalMs } = record;
  const who = workspace === "default" || !caller ? caller : `${workspace}/${caller}`;
  if (record.model)
    return [at, record.status, record.outcome, who, ...describeUsage(record), `${totalMs}ms`].join("  ");
  const place = connection === undefined ? (host ? `${host}:${port}${path}` : record.path) : `/c/${connection}${path}`;
  const words = record.message
    ? [record.level, record.module, record.message, record.fields && stringifyJson(record.fields)]
    : [
        record.grpcStatus ?? record.status,
        record.verdict,
        who,
        record.tool ?? record.method,
        place,
        `${totalMs}ms`,
        record.detail,
      ];
  return [at, ...words].filter((word) => word !== undefined).join("  ");
}

function describeUsage({
  connection,
  model,
  inputTokens,
  cachedTokens,
  outputTokens,
  estimated,
  cost,
}: LogRecord): string[] {
  const tokens = `${estimated ? "about " : ""}${inputTokens} in, ${cachedTokens} cached, ${outputTokens} out`;
  return [`${connection}/${model}`, tokens, cost === null ? "cost unknown" : exactDollars(cost as number)];
}

function describeCommit({ sequence, at, author, reason, changes }: AuditEntry): string[] {
  return [
    `${sequence}  ${at}  ${author}: ${reason}`,
    ...changes.flatMap(describeDifference).map((line) => `    ${line}`),
  ];
}
