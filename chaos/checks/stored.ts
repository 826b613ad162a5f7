/** What a fleet holds once the work has stopped, read through its API as a user would. */
import pMap from "p-map";
import type { AuditEntry, Client, LogQuery, LogRecord, Run, RunSummary } from "../../client/index.ts";
import { hasCode } from "../../proto/failure.ts";
import type { ExportStatus } from "../../proto/telemetry/export.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { type Name, TIERS } from "../fleet/names.ts";
import type { History } from "../history.ts";
import { SLOTS } from "../work/slots.ts";

const READS_AT_ONCE = 8;

interface Log {
  readonly records: readonly LogRecord[];
  readonly dropped: number;
}

export interface Stored {
  readonly audit: readonly AuditEntry[];
  /** What reached the upstream when each gateway was asked for each slot. */
  readonly slots: readonly { gateway: Name; slot: string; path?: string; key?: string | undefined }[];
  readonly memories: ReadonlyMap<string, unknown>;
  readonly listedRuns: readonly RunSummary[];
  readonly runs: ReadonlyMap<string, Run>;
  readonly exports: readonly ExportStatus[];
  /** `traffic` and `calls` hold the refusals too. */
  readonly logs: Readonly<Record<"refusals" | "traffic" | "calls" | "module", Log>>;
}

export async function readStored(fleet: Fleet, history: History): Promise<Stored> {
  const client = fleet.client("host-2");
  const listedRuns = await listRuns(client);
  const { exports = [] } = await client.status();
  const [audit, slots, memories, runs, refusals, traffic, calls, module] = await Promise.all([
    readAudit(client),
    trySlots(fleet),
    readMemories(fleet.client("host-1", "shop")),
    readRuns(client, new Set([...history.runs, ...listedRuns.map(({ id }) => id)])),
    readLog(client, { denied: true }),
    readLog(fleet.client("host-1"), {}),
    readLog(client, { calls: true }),
    readLog(fleet.client("host-1"), { module: "courier" }),
  ]);
  return { audit, slots, memories, listedRuns, runs, exports, logs: { refusals, traffic, calls, module } };
}

export async function listRuns({ runs }: Client): Promise<RunSummary[]> {
  const found: RunSummary[] = [];
  let before: string | undefined;
  do {
    const page = await runs.list({ before, limit: 1000 });
    found.push(...page.items);
    before = page.next;
  } while (before);
  return found;
}

async function readRuns({ runs }: Client, ids: Iterable<string>): Promise<Map<string, Run>> {
  const found = new Map<string, Run>();
  const read = async (id: string): Promise<void> => {
    try {
      found.set(id, await runs.get(id));
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
  };
  await pMap(ids, read, { concurrency: READS_AT_ONCE });
  return found;
}

async function readAudit(client: Client): Promise<AuditEntry[]> {
  const found: AuditEntry[] = [];
  for (let after: number | undefined = 0; after !== undefined; ) {
    const page = await client.audit({ after, limit: 1000 });
    found.push(...page.items);
    after = page.next;
  }
  return found;
}

async function trySlots(fleet: Fleet): Promise<Stored["slots"]> {
  const slots = Array.from({ length: SLOTS }, (_, index) => `slot-${index}`);
  const trials = TIERS.gateway.flatMap((gateway) =>
    slots.map(async (slot) => {
      const { path = "" } = (await (await fleet.get(gateway, `/c/${slot}/${gateway}`)).json()) as { path?: string };
      return { gateway, slot, path, key: fleet.outside.keys.get(path) };
    }),
  );
  return Promise.all(trials);
}

async function readMemories({ tools }: Client): Promise<Map<string, unknown>> {
  type Page = { documents: { key: string; value: unknown }[]; next?: string };
  const found = new Map<string, unknown>();
  let after: string | undefined;
  do {
    const page = await tools.call<Page>("memory.list", { after, limit: 1000 });
    for (const { key, value } of page.documents) found.set(key, value);
    after = page.next;
  } while (after);
  return found;
}

async function readLog(client: Client, query: LogQuery): Promise<Log> {
  const records: LogRecord[] = [];
  let dropped = 0;
  for (let cursor: string | undefined, more = true; more; ) {
    const page = await client.logs({ ...query, order: "oldest", limit: 10_000, cursor });
    records.push(...page.items);
    dropped += page.dropped;
    ({ cursor, more } = page);
  }
  return { records, dropped };
}
