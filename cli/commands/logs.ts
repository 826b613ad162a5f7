import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { AuditEntry, Client, LogPage, LogQuery, LogRecord } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import { count, hostAction } from "../action.ts";
import { describeDifference, type Output } from "../output.ts";

const SHOWN_TO_PEOPLE = 100;
const PAGE = 1000;
const FOLLOW_MS = 200;

type Filter = Omit<LogQuery, "order" | "cursor" | "limit">;

export function addLogCommands(program: Command): void {
  program
    .command("logs")
    .description("show the whole fleet's traffic and refusals, oldest first")
    .option("--denied", "only refusals")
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
    )
    .option("-f, --follow", "go on showing new records")
    .action(
      hostAction<Filter & { limit?: number; follow?: boolean }>(async ({ client, options, output, command }) => {
        const { limit: asked, follow = false, ...filter } = command.opts<typeof options>();
        const limit = asked ?? (output.json || filter.since ? undefined : SHOWN_TO_PEOPLE);
        const cursor =
          limit === undefined ? undefined : await showNewest(client, output, filter, limit, asked === undefined);
        if (limit === undefined || follow) await showOnward(client, output, { ...filter, cursor }, follow);
      }),
    );

  program
    .command("audit")
    .description("show who changed what, oldest first")
    .option("-n, --limit <count>", `only the newest so many, up to ${PAGE} (default: all)`, count)
    .action(
      hostAction<{ limit?: number }>(async ({ client, options: { limit }, output }) => {
        let after = limit === undefined ? 0 : undefined;
        do {
          const page = await client.audit({ after, limit: limit ?? PAGE });
          await output.many(page.items, describeCommit);
          after = page.next;
        } while (after !== undefined);
      }),
    );
}

/** Returns the cursor from which to follow. */
async function showNewest(
  client: Client,
  output: Output,
  filter: Filter,
  limit: number,
  sayIfCut: boolean,
): Promise<string | undefined> {
  const pages: LogPage[] = [];
  let left = limit;
  do {
    const page = await client.logs({ ...filter, limit: Math.min(left, PAGE), cursor: pages.at(-1)?.cursor });
    pages.push(page);
    left -= page.items.length;
  } while (left > 0 && pages.at(-1)?.more);
  if (sayIfCut && pages.at(-1)?.more) output.note(`These are the newest ${limit}; use --limit or --since for more.`);
  for (const page of pages.toReversed()) await show(output, { ...page, items: page.items.toReversed() });
  return pages[0]?.live;
}

async function showOnward(client: Client, output: Output, query: LogQuery, follow: boolean): Promise<void> {
  for (let { cursor } = query; ; ) {
    const page = await client.logs({ ...query, order: "oldest", limit: PAGE, cursor });
    await show(output, page);
    cursor = page.cursor;
    if (page.more) continue;
    if (!follow) return;
    await sleep(FOLLOW_MS);
  }
}

function show(output: Output, { items, dropped }: LogPage): Promise<void> {
  if (dropped > 0) output.note(`${dropped} records are missing here: an outbox was full, or its disk was.`);
  return output.many(items, describeRecord);
}

function describeRecord(record: LogRecord): string {
  const { at, workspace, caller, connection, host, port, path = "", totalMs } = record;
  const who = workspace === "default" || !caller ? caller : `${workspace}/${caller}`;
  if (record.model)
    return [at, record.status, record.outcome, who, ...describeUsage(record), `${totalMs}ms`].join("  ");
  const place = connection === undefined ? host && `${host}:${port}${path}` : `/c/${connection}${path}`;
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
  return [`${connection}/${model}`, tokens, cost === null ? "cost unknown" : `$${cost}`];
}

function describeCommit({ sequence, at, author, reason, changes }: AuditEntry): string[] {
  return [
    `${sequence}  ${at}  ${author}: ${reason}`,
    ...changes.flatMap(describeDifference).map((line) => `    ${line}`),
  ];
}
