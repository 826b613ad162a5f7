import { setImmediate as nextTurn } from "node:timers/promises";
import type { Logger } from "pino";
import { encodeJson } from "../../../mesh/format.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import { type FailureLog, logFailures, pause } from "../../../mesh/pacing.ts";
import { type Backoff, backoffMs } from "../../../platform/backoff.ts";
import type { ExportDocument, ExportedLog, GapCause } from "../../../proto/telemetry/export.ts";
import { SECOND } from "../../../proto/units.ts";
import { type Cursor, cursorKey, loadCursor, type Place } from "./cursor.ts";
import { type Format, formatOf, idOf } from "./formats.ts";
import { MAX_REQUEST_CHARACTERS, Payload } from "./payload.ts";
import { type Outcome, post } from "./receiver.ts";
import { type Entry, type Lines, type Source, sourceOf } from "./sources.ts";

/** While there is a backlog, so that the time that a reply takes does not set the pace. */
export const MAX_OPEN_REQUESTS = 4;
const RETRY: Backoff = { firstMs: 500, maxMs: 30 * SECOND };
const IDLE_MS = 500;
const ENTRIES_A_READ = 32;
/** Ends a round that finds little to send, so that the cursor is saved. */
const MAX_READS_A_ROUND = 64;
const SLICE_MS = 2;
/** Slowly, so that few requests pass the size that a receiver takes. */
const GROWTH = 1.125;

/** Sends one log of one export. Each round starts from the cursor, which moves only past what the receiver has accepted. */
export class Feed {
  readonly #mesh: Mesh;
  readonly #logger: Logger;
  readonly #spec: ExportDocument;
  readonly #log: ExportedLog;
  readonly #title: string;
  readonly #source: Source;
  readonly #format: Format;
  readonly #failures: FailureLog;
  #cursor!: Cursor;
  #saved: { readonly json: Buffer; readonly revision: number } | undefined;
  #maxCharacters = MAX_REQUEST_CHARACTERS;
  #maxOpen = 1;
  #failuresInARow = 0;

  constructor(mesh: Mesh, logger: Logger, spec: ExportDocument, log: ExportedLog) {
    this.#mesh = mesh;
    this.#logger = logger;
    this.#spec = spec;
    this.#log = log;
    this.#title = `the ${log} log of export ${spec.workspace}/${spec.name}`;
    this.#source = sourceOf(mesh, spec, log);
    this.#format = formatOf(spec);
    this.#failures = logFailures(logger, {
      failing: `${this.#title} waits`,
      recovered: `${this.#title} is sent again`,
    });
  }

  /** Goes on until the signal aborts, whatever fails. */
  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      let waitMs: number;
      try {
        if (!this.#saved) await this.#load();
        waitMs = await this.#round();
        await this.#save();
      } catch (error) {
        // Another host may have moved the cursor.
        this.#saved = undefined;
        if (!signal.aborted) this.#failures.failed(error);
        waitMs = backoffMs(++this.#failuresInARow, RETRY);
      }
      await (waitMs > 0 ? pause(waitMs, signal) : nextTurn());
    }
  }

  async #load(): Promise<void> {
    const { cursor, revision } = await loadCursor(this.#mesh.state, cursorKey(this.#spec, this.#log));
    const storeId = await this.#mesh.storeId();
    const { first, last } = await this.#source.span();
    // In another store, or one that was put back to an earlier time, all is sent again. The records keep their ids.
    const holds = cursor?.storeId === storeId && cursor.next[0] <= last + 1;
    this.#cursor = holds ? cursor : { sent: 0, gaps: {}, ...cursor, storeId, next: [first, 0], checked: 0 };
    this.#saved = { json: encodeJson(cursor ?? null), revision };
    await this.#save();
  }

  async #save(): Promise<void> {
    const json = encodeJson(this.#cursor);
    if (this.#saved?.json.equals(json)) return;
    const revision = await this.#mesh.state.put("runs", cursorKey(this.#spec, this.#log), json, this.#saved?.revision);
    this.#saved = { json, revision };
  }

  /** Resolves with the time to wait before the next. */
  async #round(): Promise<number> {
    const { first, last } = await this.#source.span();
    this.#skipExpired(first);
    const [from, fromIndex] = this.#cursor.next;
    const sending: [Payload, Place, Promise<Outcome>][] = [];
    for await (const [payload, end] of this.#payloadsUpTo(last)) {
      if (sending.push([payload, end, this.#send(payload)]) >= this.#maxOpen) break;
    }
    await Promise.all(sending.map(([, , outcome]) => outcome));

    this.#maxOpen = 1;
    for (const [payload, end, sent] of sending) {
      const outcome = await sent;
      if (outcome.kind === "failed") return this.#waitAfter(outcome);
      if (outcome.kind === "refused") {
        // Halving finds the size that the receiver takes, or the one record that it does not.
        this.#maxCharacters = payload.characters / 2;
        return 0;
      }
      if (outcome.rejected > 0) this.#noteGap("rejected", outcome.rejected, outcome.detail);
      this.#cursor.sent += payload.count - outcome.rejected;
      this.#cursor.next = end;
    }
    this.#maxOpen = MAX_OPEN_REQUESTS;
    this.#maxCharacters = Math.min(this.#maxCharacters * GROWTH, MAX_REQUEST_CHARACTERS);
    this.#failuresInARow = 0;
    this.#cursor.problem = undefined;
    this.#failures.succeeded();
    const [to, toIndex] = this.#cursor.next;
    return to > last || (to === from && toIndex === fromIndex) ? IDLE_MS : 0;
  }

  #waitAfter({ detail, waitMs = 0 }: Extract<Outcome, { kind: "failed" }>): number {
    this.#cursor.problem = { since: this.#cursor.problem?.since ?? new Date().toISOString(), detail };
    this.#failures.failed(detail);
    return Math.max(waitMs, backoffMs(++this.#failuresInARow, RETRY));
  }

  /** Each with the place that follows it. The last may be empty, and then only moves the cursor. */
  async *#payloadsUpTo(last: number): AsyncGenerator<[Payload, Place]> {
    let payload = new Payload(this.#format);
    let place = this.#cursor.next;
    let sliceEndsAt = performance.now() + SLICE_MS;
    for await (const entry of this.#entriesUpTo(last)) {
      const lines = this.#open(entry);
      for (let index = place[0] === entry.position ? place[1] : 0; index < lines.length; index++) {
        const line = lines.lineAt(index);
        if (line === undefined) continue;
        const record = this.#format.encode(this.#log, line);
        if (payload.count > 0 && payload.characters + record.length > this.#maxCharacters) {
          yield [payload, [entry.position, index]];
          payload = new Payload(this.#format);
        }
        payload.add(line, record);
      }
      place = [entry.position + 1, 0];
      if (performance.now() < sliceEndsAt) continue;
      await nextTurn();
      sliceEndsAt = performance.now() + SLICE_MS;
    }
    yield [payload, place];
  }

  /** From the cursor on, with none missing between them. */
  async *#entriesUpTo(last: number): AsyncGenerator<Entry> {
    let [position] = this.#cursor.next;
    for (let reads = 0; reads < MAX_READS_A_ROUND && position <= last; reads++) {
      const entries = await this.#source.read(position, ENTRIES_A_READ);
      if (entries.length === 0) return;
      // Retention may have moved on since the round began.
      if (reads === 0) position = this.#skipExpired((entries[0] as Entry).position);
      for (const entry of entries) {
        if (entry.position !== position++) return;
        yield entry;
      }
    }
  }

  #skipExpired(first: number): number {
    const missed = first - this.#cursor.next[0];
    if (missed <= 0) return first;
    this.#noteGap("expired", 0, `${missed} batches of records passed log.retention before they were sent`);
    this.#cursor.next = [first, 0];
    return first;
  }

  #open({ position, at, dropped, open }: Entry): Lines {
    const lines = open();
    if (position <= this.#cursor.checked) return lines;
    this.#cursor.checked = position;
    const when = (): string => new Date(at).toISOString();
    if (dropped > 0) this.#noteGap("dropped", dropped, `an outbox dropped ${dropped} records before ${when()}`);
    if (lines.damaged > 0)
      this.#noteGap("damaged", lines.damaged, `${lines.damaged} records of ${when()} cannot be read`);
    return lines;
  }

  /** Only a payload of several records can be `refused`. */
  async #send(payload: Payload): Promise<Outcome> {
    const { count, firstLine } = payload;
    if (count === 0) return { kind: "accepted", rejected: 0, detail: "" };
    const outcome = await post(this.#mesh.requests, this.#spec, payload);
    if (outcome.kind !== "refused" || count > 1) return outcome;

    // A receiver that takes a note in the record's place objects to that record alone. Any other must lose us none.
    const { at, workspace, requestId, sequence } = JSON.parse(firstLine);
    const note = JSON.stringify({ at, workspace, requestId, sequence, missing: idOf(firstLine) });
    const standIn = new Payload(this.#format).add(note, this.#format.encode(this.#log, note));
    const second = await post(this.#mesh.requests, this.#spec, standIn);
    if (second.kind === "failed") return second;
    if (second.kind === "refused")
      return {
        kind: "failed",
        detail: `${second.detail}, even to one small record; check the export's format and path`,
      };
    const which = requestId === undefined ? `commit ${sequence}` : `request ${requestId}`;
    return { kind: "accepted", rejected: 1, detail: `${outcome.detail} to a record of ${which}` };
  }

  #noteGap(cause: GapCause, records: number, detail: string): void {
    const before = this.#cursor.gaps[cause] ?? { count: 0, records: 0 };
    const at = new Date().toISOString();
    this.#cursor.gaps[cause] = { count: before.count + 1, records: before.records + records, at, detail };
    this.#logger.warn(`${this.#title} has a gap: ${detail}`);
  }
}
