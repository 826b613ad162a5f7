import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { asBuffer } from "../../../mesh/format.ts";
import { MAX_STATE_VALUE_BYTES, type State } from "../../../mesh/mesh.ts";
import { coalesce } from "../../../mesh/pacing.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import { parseJson, stringifyJson } from "../../../proto/json.ts";
import { KiB } from "../../../proto/units.ts";
import { type RunEvent, type RunHead, RunState } from "./state.ts";
import { Values } from "./values.ts";

const ENTRY_BYTES = MAX_STATE_VALUE_BYTES - KiB;
const MAX_READS_AT_ONCE = 64;
const RETRY_MS = 250;

/** Makes this process's entries unlike any other's. */
const WRITER = randomUUID().slice(0, 8);

export function entryKey(runId: string, index: number): string {
  return `run/${runId}/journal/${String(index).padStart(8, "0")}`;
}

/** The entries from this one on. They are asked for by number, since a listing on NATS fetches every name each time. */
export async function readEntries(store: State, runId: string, from: number): Promise<Uint8Array[]> {
  const entries: Uint8Array[] = [];
  for (let length = 1; ; length = Math.min(length * 2, MAX_READS_AT_ONCE)) {
    const first = from + entries.length;
    for (const found of await Promise.all(
      Array.from({ length }, (_, at) => store.get("runs", entryKey(runId, first + at))),
    )) {
      if (!found) return entries;
      entries.push(found.value);
    }
  }
}

export function eventsOf(entry: Uint8Array): RunEvent[] {
  return parseJson<{ events: RunEvent[] }>(asBuffer(entry).toString()).events;
}

export async function readHead(store: State, runId: string): Promise<RunHead | undefined> {
  const entry = await store.get("runs", entryKey(runId, 0));
  const [first] = entry ? eventsOf(entry.value) : [];
  return first && "head" in first ? first.head : undefined;
}

/**
 * A run's events, in numbered entries that are each written once. Of two hosts that both think a run theirs, only one
 * can write the next entry, so only one can record a call as running, and send it.
 */
export class Journal {
  readonly id: string;
  readonly state = new RunState();
  readonly values: Values;
  /** How many entries are stored. */
  revision = 0;
  bytes = 0;
  readonly #store: State;
  readonly #unwritten: string[] = [];
  #ended: PcxError | undefined;

  constructor(store: State, id: string) {
    this.id = id;
    this.#store = store;
    this.values = new Values(store, id);
  }

  /** Reads what has been added since it last looked. Says whether the run exists. */
  async catchUp(): Promise<boolean> {
    for (const entry of await readEntries(this.#store, this.id, this.revision)) {
      for (const event of eventsOf(entry)) this.#apply(event, 0);
      this.bytes += entry.length;
      this.revision++;
    }
    return this.revision > 0;
  }

  /** Shows in `state` at once. Nothing may be done or told on the strength of it until `flush` has resolved. */
  record(event: RunEvent): void {
    if (this.#ended) throw this.#ended;
    const text = stringifyJson(event);
    this.#unwritten.push(text);
    this.#apply(event, text.length);
  }

  /** Waits out an outage. Fails as `unavailable` once the journal is another host's, or is closed. */
  readonly flush = coalesce(async () => {
    // So that a step's end and the next one's start go in one write.
    if (this.#unwritten.length > 0) await nextTurn();
    while (this.#unwritten.length > 0) await this.#write(this.#nextEntry());
    if (this.#ended) throw this.#ended;
  });

  close(): void {
    this.#ended ??= new PcxError("unavailable", `${this.id} is moving to another host; try again`);
  }

  #apply(event: RunEvent, bytes: number): void {
    this.state.apply(event);
    const kept =
      "step" in event ? [event.set.input, event.set.output] : "signal" in event ? [event.signal.payload] : [];
    this.bytes += kept.reduce((sum, each) => sum + (each && "bytes" in each ? each.bytes : 0), bytes);
  }

  #nextEntry(): Buffer {
    let room = ENTRY_BYTES;
    const overflow = this.#unwritten.findIndex((text) => {
      room -= Buffer.byteLength(text) + 1;
      return room < 0;
    });
    const events = this.#unwritten.splice(0, overflow < 0 ? Infinity : Math.max(overflow, 1));
    return Buffer.from(`{"writer":"${WRITER}","events":[${events.join(",")}]}`);
  }

  async #write(entry: Buffer): Promise<void> {
    const key = entryKey(this.id, this.revision);
    for (;;) {
      if (this.#ended) throw this.#ended;
      try {
        await this.#store.put("runs", key, entry, 0).catch(async (error: unknown) => {
          if (!hasCode(error, "conflict")) throw error;
          // An earlier try, whose answer was lost, may be what stands in the way.
          const stored = await this.#store.get("runs", key);
          if (!stored || !entry.equals(stored.value)) throw error;
        });
        this.revision++;
        return;
      } catch (error) {
        if (hasCode(error, "unavailable") || hasCode(error, "outcome_unknown")) await sleep(RETRY_MS);
        else this.close();
      }
    }
  }
}
