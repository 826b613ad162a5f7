import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import type { EventQueue } from "../../mesh/events.ts";
import { type FailureLog, logFailures } from "../../mesh/pacing.ts";
import type { Named } from "../../proto/config/documents.ts";
import { type BuiltInEvent, eventId, MAX_EVENT_TEXT_LENGTH } from "../../proto/events.ts";
import { HOUR, SECOND } from "../../proto/units.ts";

/** Every gateway gives a failure in one such span the same id, so the fleet tells of it once. */
export const FAILING_ONCE_PER_MS = HOUR;
const RETRY_MS = 2 * SECOND;
const NAME = "connection.failing";

/** Publishes `connection.failing`. No request waits for that, and it waits out an outage of the mesh. */
export class ConnectionEvents {
  readonly #events: EventQueue;
  readonly #failures: FailureLog;
  /** The causes that have been seen in this span. */
  #seen = { since: 0, keys: new Set<string>() };
  /** At most one for each connection and cause. */
  readonly #unpublished = new Set<string>();

  constructor(events: EventQueue, log: Logger) {
    this.#events = events;
    this.#failures = logFailures(log, { failing: `cannot publish ${NAME}`, recovered: `${NAME} is published again` });
  }

  failing({ workspace, name: connection }: Named, cause: string, detail: string): void {
    const now = Date.now();
    const since = now - (now % FAILING_ONCE_PER_MS);
    if (this.#seen.since !== since) this.#seen = { since, keys: new Set() };
    const key = `${workspace}/${connection} ${cause}`;
    if (this.#seen.keys.has(key) || this.#unpublished.has(key) || !this.#events.isHeard({ workspace, name: NAME }))
      return;
    this.#seen.keys.add(key);
    const id = eventId(new Date(since).toISOString(), NAME, key);
    const payload = { connection, cause, detail: detail.slice(0, MAX_EVENT_TEXT_LENGTH) };
    void this.#publish(key, { id, name: NAME, workspace, at: new Date(now).toISOString(), payload });
  }

  async #publish(key: string, event: BuiltInEvent): Promise<void> {
    this.#unpublished.add(key);
    while (this.#unpublished.has(key)) {
      try {
        await this.#events.publish(event);
        this.#unpublished.delete(key);
        this.#failures.succeeded();
      } catch (error) {
        this.#failures.failed(error);
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
  }
}
