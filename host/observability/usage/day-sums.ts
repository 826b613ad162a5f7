/** Each day's sums, in shards that are kept for ever. A stored format. */

import { decodeJson } from "../../../mesh/format.ts";
import { MAX_STATE_VALUE_BYTES, type State } from "../../../mesh/mesh.ts";
import { everyValue } from "../../../mesh/state-pages.ts";
import { PcxError } from "../../../proto/failure.ts";
import { type Marks, periodOf, shardOf } from "../../../proto/models/spend.ts";
import {
  dollars,
  type UsagePart,
  type UsageQuery,
  type UsageRecord,
  type UsageSum,
} from "../../../proto/models/usage.ts";
import { DIMENSIONS, dimensionsIn } from "../../../proto/models/usage-dimensions.ts";
import { DAY, MiB } from "../../../proto/units.ts";

export const MAX_SUMS = 100_000;
/** The rest of a shard is room for its marks, and for its figures to grow. */
const MAX_ROWS_BYTES = MAX_STATE_VALUE_BYTES * 0.7;
const FIGURES_BYTES = 40;
const OTHER = "(other)";

const FIGURES = [
  "calls",
  "failed",
  "estimated",
  "unpriced",
  "inputTokens",
  "cachedTokens",
  "cacheWriteTokens",
  "outputTokens",
  "cost",
] as const;
const COST = FIGURES.indexOf("cost");
type Figures = Record<(typeof FIGURES)[number], number>;

export interface DayShard {
  readonly marks: Marks;
  /** By `WORKSPACE/CALLER/WORKFLOW/CONNECTION/MODEL`, in the order of `FIGURES`. */
  readonly rows: Record<string, number[]>;
}

function rowOf({ workspace, caller, workflow = "", connection }: UsageRecord, { model }: UsagePart): string {
  return `${workspace}/${caller}/${workflow}/${connection}/${model}`;
}

function partsOf(record: UsageRecord): readonly UsagePart[] {
  return record.parts ?? [record];
}

function dayKeyOf(record: UsageRecord, part: UsagePart): string {
  return `days/${periodOf(record.at, "day")}/${shardOf(rowOf(record, part))}`;
}

export function dayKeysOf(record: UsageRecord): Set<string> {
  return new Set(partsOf(record).map((part) => dayKeyOf(record, part)));
}

/** A call counts once, under the model that answered. Each model has its own tokens and cost. */
function figuresOf(record: UsageRecord, part: UsagePart): number[] {
  const { outcome, estimated, unpriced } = record;
  const { cost, inputTokens, cachedTokens, cacheWriteTokens, outputTokens } = part;
  const facts = [true, outcome !== "succeeded", estimated, record.cost === null || unpriced !== undefined];
  const calls = facts.map((fact) => Number(fact && part.model === record.model));
  return [...calls, inputTokens, cachedTokens, cacheWriteTokens, outputTokens, cost ?? 0];
}

/** Rounds the cost at each step, or a million small ones would gather noise. */
function plus(sums: readonly number[] | undefined, more: readonly number[]): number[] {
  const added = more.map((figure, at) => (sums?.[at] ?? 0) + figure);
  added[COST] = dollars(added[COST] as number);
  return added;
}

export function addToDay({ rows }: DayShard, records: readonly UsageRecord[], key: string): void {
  let room = MAX_ROWS_BYTES - JSON.stringify(rows).length;
  for (const record of records) {
    for (const part of partsOf(record)) {
      if (record.parts && dayKeyOf(record, part) !== key) continue;
      let row = rowOf(record, part);
      if (!rows[row]) room -= row.length + FIGURES_BYTES;
      if (!rows[row] && room < 0) row = [record.workspace, OTHER, "", OTHER, OTHER].join("/");
      rows[row] = plus(rows[row], figuresOf(record, part));
    }
  }
}

function dayNamed(text: string): string {
  return text.endsWith("d")
    ? periodOf(new Date(Date.now() - Number.parseInt(text, 10) * DAY).toISOString(), "day")
    : text;
}

async function* rowsOf(
  state: State,
  since: string,
  until: string,
): AsyncGenerator<[day: string, rows: DayShard["rows"]]> {
  const first = { prefix: "days/", after: `days/${since}`, limit: 1000, maxBytes: 4 * MiB };
  for await (const { key, value } of everyValue(state, "usage", first)) {
    const day = key.split("/")[1] as string;
    if (day > until) return;
    yield [day, decodeJson<DayShard>(value).rows];
  }
}

/** With no workspace, those of all. */
export async function sumUsage(state: State, query: UsageQuery, scope: string | undefined): Promise<UsageSum[]> {
  const by = query.by === undefined ? DIMENSIONS : dimensionsIn(query.by);
  const sums = new Map<string, number[]>();
  for await (const [day, rows] of rowsOf(
    state,
    dayNamed(query.since ?? "30d"),
    dayNamed(query.until ?? "9999-12-31"),
  )) {
    for (const [row, figures] of Object.entries(rows)) {
      const [workspace, caller, workflow, connection, ...model] = row.split("/");
      const names = { day, caller, workflow: workflow || undefined, connection, model: model.join("/") };
      const isWanted = DIMENSIONS.every((name) => name === "day" || [undefined, names[name]].includes(query[name]));
      if (!isWanted || (scope ?? workspace) !== workspace) continue;
      const group = JSON.stringify({ workspace, ...Object.fromEntries(by.map((name) => [name, names[name]])) });
      sums.set(group, plus(sums.get(group), figures));
    }
    if (sums.size > MAX_SUMS)
      throw new PcxError("too_large", `that is over ${MAX_SUMS} sums; ask for fewer days, or sum by fewer things`);
  }
  return [...sums.keys()].sort().map((group) => {
    const figures = Object.fromEntries(FIGURES.map((name, at) => [name, sums.get(group)?.[at]])) as Figures;
    return {
      ...JSON.parse(group),
      ...figures,
      cost: figures.cost === 0 && figures.unpriced > 0 ? null : figures.cost,
    };
  });
}
