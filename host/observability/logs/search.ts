import { z } from "zod";
import { linesIn, termsIn } from "../../../mesh/blocks.ts";
import type { LogName, LogSpan, StoredBatch } from "../../../mesh/mesh.ts";
import type { LogPage, LogQuery, LogRecord } from "../../../proto/api/admin.ts";
import { PcxError } from "../../../proto/failure.ts";
import { parseJson } from "../../../proto/json.ts";
import { filterOf, type LogFilter } from "./filter.ts";
import type { LogIndex } from "./log-index.ts";
import { LogReader, type Order, type ReadPosition } from "./reader.ts";

/** A search that finds little hands back a cursor, so that it cannot hold up the process that also proxies. */
const MAX_BUSY_MS = 50;
/** Waiting for NATS holds up nobody, and a page that ends early wastes the batches that it has fetched. */
const MAX_SEARCH_MS = 1000;

const Position = z
  .string()
  .regex(/^\d{1,15}$/)
  .transform(Number);
const Places = z.array(z.tuple([Position, Position]));

/** One page of the records that match, from one or two logs. Batches are merged by time; a page is sorted by it. */
export async function searchLogs(index: LogIndex, query: LogQuery, workspace: string | undefined): Promise<LogPage> {
  const { order = "newest", limit = 100, cursor } = query;
  const filter = filterOf(query, workspace);
  const logs = await index.narrowedTo(filter);
  const spans = await Promise.all(filter.logs.map((name) => index.span(name)));
  const places = cursor === undefined ? spans.map((span) => startOf(span, order)) : placesIn(cursor, spans);
  const expired =
    (order === "oldest" && spans.some(({ first }, at) => (places[at] as ReadPosition)[0] < first)) || undefined;
  const readers = filter.logs.map(
    (name, at) => new LogReader(logs, name, order, heldPlace(places[at] as ReadPosition, spans[at] as LogSpan, order)),
  );
  const live = cursor === undefined && order === "newest" ? cursorOf(places.map(([last]) => [last + 1, 0])) : undefined;

  const items: LogRecord[] = [];
  let dropped = 0;
  let busyMs = 0;
  let next = await nextBatch(readers, order);
  const deadline = performance.now() + MAX_SEARCH_MS;
  while (next) {
    const begunAt = performance.now();
    const { reader, batch } = next;
    if (reader.place[1] === 0 && batch.at >= filter.sinceMs) dropped += batch.dropped;
    const lines = linesOf(batch, reader.name, filter, order);
    while (reader.place[1] < lines.length && items.length < limit) {
      const record = recordIn(lines[reader.place[1]++] as string, reader.name, filter);
      if (record) items.push(record);
    }
    if (reader.place[1] >= lines.length) reader.advance();
    busyMs += performance.now() - begunAt;
    next = await nextBatch(readers, order);
    if (items.length >= limit || busyMs > MAX_BUSY_MS || performance.now() > deadline) break;
  }
  items.sort((a, b) => (order === "oldest" ? 1 : -1) * (Date.parse(a.at) - Date.parse(b.at)));
  return {
    items,
    dropped,
    expired,
    more: next !== undefined,
    cursor: cursorOf(readers.map(({ place }) => place)),
    live,
  };
}

function startOf({ first, last }: LogSpan, order: Order): ReadPosition {
  return [order === "oldest" ? first : last, 0];
}

/** Steps past what has expired, so that a follower is told of it once. */
function heldPlace(place: ReadPosition, { first }: LogSpan, order: Order): ReadPosition {
  return order === "oldest" && place[0] < first ? [first, 0] : place;
}

function cursorOf(places: readonly ReadPosition[]): string {
  return places.map((place) => place.join(".")).join("-");
}

function placesIn(cursor: string, spans: readonly LogSpan[]): ReadPosition[] {
  const { data: places } = Places.length(spans.length).safeParse(cursor.split("-").map((place) => place.split(".")));
  if (!places)
    throw new PcxError("invalid", "cursor: is not from an earlier page of this search; start again without it");
  if (spans.every(({ last }, at) => (places[at] as ReadPosition)[0] <= last + 1)) return places;
  throw new PcxError(
    "conflict",
    "cursor: is past the end of the log, as after a move or a restore; start again without it",
  );
}

async function nextBatch(
  readers: readonly LogReader[],
  order: Order,
): Promise<{ reader: LogReader; batch: StoredBatch } | undefined> {
  const batches = await Promise.all(readers.map((reader) => reader.peek()));
  const candidates = readers.flatMap((reader, index) => (batches[index] ? { reader, batch: batches[index] } : []));
  return candidates.sort((a, b) => (order === "oldest" ? 1 : -1) * (a.batch.at - b.batch.at))[0];
}

function linesOf(batch: StoredBatch, log: LogName, { sinceMs, mayMatch }: LogFilter, order: Order): string[] {
  if (batch.at < sinceMs || !mayMatch(termsIn(batch.blocks), log)) return [];
  const lines = linesIn(batch.blocks);
  return order === "oldest" ? lines : lines.reverse();
}

function recordIn(line: string, log: LogName, filter: LogFilter): LogRecord | undefined {
  if (!filter.needles.every((needle) => line.includes(needle))) return undefined;
  try {
    const record = parseJson<LogRecord>(line);
    return typeof record.at === "string" && filter.matches(record, log) ? record : undefined;
  } catch {
    // A captured node could ship anything, and must not make the rest of the log unreadable.
    return undefined;
  }
}
