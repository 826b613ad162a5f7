import { LRUCache } from "lru-cache";
import { Counter, type Registry } from "prom-client";
import { retryAfterMs } from "../../../platform/backoff.ts";
import { HOUR } from "../../../proto/units.ts";
import { firstHeaderValue, type RawHeaders } from "../../http/headers.ts";
import { type ModelTarget, withFirst } from "./targets.ts";

export const MAX_COOLDOWNS = 10_000;
export const MAX_COOLDOWN_MS = HOUR;

const keyOf = (workspace: string, { connection, model }: ModelTarget): string => `${workspace}/${connection}/${model}`;

/** Which targets this gateway has been asked to leave alone for now, and how often it has passed one by. */
export class Fallbacks {
  readonly #cooldowns = new LRUCache<string, true>({ max: MAX_COOLDOWNS });
  readonly #passed: Counter;

  constructor(registry: Registry) {
    this.#passed = new Counter({
      name: "pcx_model_fallbacks_total",
      help: "Times that an alias went past a model to another.",
      labelNames: ["workspace", "connection", "reason"],
      registers: [registry],
    });
  }

  count(workspace: string, { connection }: ModelTarget, reason: string): void {
    this.#passed.inc({ workspace, connection, reason });
  }

  /** `headers` are those of its 429. */
  noteRateLimit(workspace: string, target: ModelTarget, headers: RawHeaders): void {
    const exact = Number(firstHeaderValue(headers, "retry-after-ms"));
    const waitMs = exact > 0 ? exact : (retryAfterMs(firstHeaderValue(headers, "retry-after")) ?? 0);
    if (waitMs > 0)
      this.#cooldowns.set(keyOf(workspace, target), true, { ttl: Math.ceil(Math.min(waitMs, MAX_COOLDOWN_MS)) });
  }

  /** A rate-limited target goes last, where it is asked only if no other answers. */
  rested(workspace: string, targets: readonly ModelTarget[]): readonly ModelTarget[] {
    if (this.#cooldowns.size === 0) return targets;
    const ordered = withFirst(targets, (target) => !this.#cooldowns.has(keyOf(workspace, target)));
    for (const target of targets.slice(0, targets.indexOf(ordered[0] as ModelTarget)))
      this.count(workspace, target, "cooldown");
    return ordered;
  }
}
