/** What one receiver has yet to be told. It is one stored value, whose size no flood or outage can pass. */

import { unlessRaced } from "../../mesh/compare-and-set.ts";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { State } from "../../mesh/mesh.ts";
import { everyValue } from "../../mesh/state-pages.ts";
import { type BuiltInEvent, EVENT_NAMES, type EventName } from "../../proto/events.ts";

/** Of each name, so that a flood of one event crowds out no other. The rest are only counted. */
export const MAX_KEPT_EVENTS = 50;
const PREFIX = "notices/";
const PAGE = 1000;

export type Counts = Partial<Record<EventName, number>>;

/** What one notice tells of. */
export interface Batch {
  /** Oldest first. */
  readonly events: readonly BuiltInEvent[];
  /** Those that there was no room for. */
  readonly omitted: Counts;
}

export interface Backlog extends Batch {
  /** When the oldest of it happened. */
  readonly since: string;
  /** Why the last attempt failed. */
  readonly failure?: string | undefined;
}

/** A rule's receiver, or one `recipient` of its mail who missed what the others got. */
export interface Receiver {
  readonly workspace: string;
  readonly rule: string;
  readonly recipient?: string | undefined;
}

export function keyOf({ workspace, rule, recipient }: Receiver): string {
  return `${PREFIX}${workspace}/${rule}${recipient ? `/${encodeURIComponent(recipient)}` : ""}`;
}

export function countsOf({ events, omitted }: Batch): Counts {
  const counts = { ...omitted };
  for (const { name } of events) counts[name] = (counts[name] ?? 0) + 1;
  return counts;
}

export function sizeOf(batch: Batch): number {
  return Object.values(countsOf(batch)).reduce((sum, count) => sum + count, 0);
}

export class Backlogs {
  readonly #state: State;

  constructor(state: State) {
    this.#state = state;
  }

  async get(receiver: Receiver): Promise<Backlog | undefined> {
    const stored = await this.#state.get("events", keyOf(receiver));
    return stored && decodeJson<Backlog>(stored.value);
  }

  async *all(workspace?: string): AsyncGenerator<[Receiver, Backlog]> {
    const prefix = workspace === undefined ? PREFIX : `${PREFIX}${workspace}/`;
    for await (const { key, value } of everyValue(this.#state, "events", { prefix, limit: PAGE })) {
      const [, within = "", rule = "", recipient] = key.split("/");
      yield [{ workspace: within, rule, recipient: recipient && decodeURIComponent(recipient) }, decodeJson(value)];
    }
  }

  add(receiver: Receiver, batch: Batch): Promise<void> {
    return this.#update(receiver, (backlog) => {
      const events = [...(backlog?.events ?? [])];
      const omitted = combined(backlog?.omitted ?? {}, batch.omitted, 1);
      for (const event of batch.events) {
        const alike = events.filter(({ name }) => name === event.name);
        if (alike.some(({ id }) => id === event.id)) continue;
        if (alike.length < MAX_KEPT_EVENTS) events.push(event);
        else omitted[event.name] = (omitted[event.name] ?? 0) + 1;
      }
      return { ...backlog, events, omitted, since: backlog?.since ?? sinceOf(events) };
    });
  }

  /** Takes out what was delivered, and keeps what has come since. */
  remove(receiver: Receiver, sent: Batch): Promise<void> {
    const ids = new Set(sent.events.map(({ id }) => id));
    return this.#update(receiver, (backlog) => {
      const events = backlog?.events.filter(({ id }) => !ids.has(id)) ?? [];
      // Another host has sent and removed the same, so the counts are of later events.
      if (sent.events.length > 0 && events.length === backlog?.events.length) return backlog;
      return { events, omitted: combined(backlog?.omitted ?? {}, sent.omitted, -1), since: sinceOf(events) };
    });
  }

  noteFailure(receiver: Receiver, failure: string): Promise<void> {
    return this.#update(receiver, (backlog) => backlog && { ...backlog, failure });
  }

  delete(receiver: Receiver): Promise<void> {
    return this.#state.delete("events", keyOf(receiver));
  }

  async #update(receiver: Receiver, change: (backlog: Backlog | undefined) => Backlog | undefined): Promise<void> {
    const key = keyOf(receiver);
    for (;;) {
      const stored = await this.#state.get("events", key);
      const backlog = change(stored && decodeJson<Backlog>(stored.value));
      const write =
        backlog && sizeOf(backlog) > 0
          ? this.#state.put("events", key, encodeJson(backlog), stored?.revision ?? 0)
          : stored && this.#state.delete("events", key, stored.revision);
      if (!write || (await unlessRaced(write))) return;
    }
  }
}

function sinceOf([oldest]: readonly BuiltInEvent[]): string {
  return oldest?.at ?? new Date().toISOString();
}

function combined(counts: Counts, other: Counts, sign: 1 | -1): Counts {
  const sums = EVENT_NAMES.map((name) => [name, (counts[name] ?? 0) + sign * (other[name] ?? 0)] as const);
  return Object.fromEntries(sums.filter(([, sum]) => sum > 0));
}
