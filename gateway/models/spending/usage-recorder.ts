import { randomBytes } from "node:crypto";
import { Counter, type Registry } from "prom-client";
import type { Outbox } from "../../../mesh/outbox.ts";
import type { UsageRecord } from "../../../proto/models/usage.ts";
import type { ActivityMeter } from "../../telemetry/activity.ts";
import type { Account } from "./budgets.ts";
import type { SpendCopy } from "./spend-copy.ts";

const KINDS = [
  ["input", "inputTokens"],
  ["cached", "cachedTokens"],
  ["cache_write", "cacheWriteTokens"],
  ["output", "outputTokens"],
] as const;

/** Where each call's usage goes: to the log, to its budgets, and to the metrics. */
export class UsageRecorder {
  readonly meter = randomBytes(8).toString("hex");
  readonly #outbox: Outbox;
  readonly #spend: SpendCopy;
  readonly #activity: ActivityMeter;
  readonly #tokens: Counter;
  readonly #cost: Counter;
  readonly #pending = new Set<Promise<void>>();
  #serial = 0;

  constructor(outbox: Outbox, spend: SpendCopy, registry: Registry, activity: ActivityMeter) {
    const counter = (name: string, help: string, ...labels: string[]): Counter =>
      new Counter({ name, help, labelNames: ["workspace", "connection", ...labels], registers: [registry] });
    this.#outbox = outbox;
    this.#spend = spend;
    this.#activity = activity;
    this.#tokens = counter("pcx_model_tokens_total", "Tokens of model calls.", "kind");
    this.#cost = counter("pcx_model_cost_usd_total", "The cost of those model calls whose cost is known.");
  }

  nextSerial(): number {
    return ++this.#serial;
  }

  /** For a record that is written only after its call has ended. */
  waitFor(recording: Promise<void>): void {
    const settled = recording.finally(() => this.#pending.delete(settled));
    this.#pending.add(settled);
  }

  async whenIdle(): Promise<void> {
    await Promise.all(this.#pending);
  }

  record(record: UsageRecord, accounts: readonly Account[]): void {
    const { workspace, connection, cost } = record;
    this.#outbox.add("usage", record);
    for (const { key } of accounts) this.#spend.charge(key, record);
    for (const [kind, field] of KINDS)
      if (record[field] > 0) this.#tokens.inc({ workspace, connection, kind }, record[field]);
    if (!cost) return;
    this.#cost.inc({ workspace, connection }, cost);
    this.#activity.spend(workspace, cost);
  }
}
