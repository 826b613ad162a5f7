import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type ApiError, ErrorCode, headers, type Msg, type MsgHdrs, type NatsError, type StreamInfo } from "nats";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { decodeFramed, decodeJson, encodeJson } from "../format.ts";
import type { Stop } from "../mesh.ts";
import { type ClusterConnection, notPermitted } from "./connection.ts";
import type { Stream } from "./subjects.ts";

const ATTEMPT_MS = 2 * SECOND;
/** Outlasts an election, which NATS begins 4 to 9 s after it last heard a stream's leader. */
const TIMEOUT_MS = 10 * SECOND;
/** A write that may have gone in is followed through a second election. */
const IN_DOUBT_TIMEOUT_MS = 20 * SECOND;
const PAUSE_MS = 100;
const READS_AT_ONCE = 16;
/** Of one message. A key that is written and deleted without pause can slip between a read and the index many times. */
const MAX_READS = 32;

const NO_MESSAGE = 10037;
const WRONG_LAST_SEQUENCE = 10071;
export const NO_STREAM = 10059;
export const STREAM_EXISTS = 10058;
const JETSTREAM_OFF = [10039, 10076];
const STORE_FAILED = 10077;
/** No leader, the same write or another to its subject still in flight, a leader not yet ready, and too many requests. */
const PASSING = [10008, 10158, 10164, 10163, 10167];
/** The server pages subjects by their place in order, which falls with each one that is removed meanwhile. */
const SUBJECTS_OVERLAP = 10_000;

export type JetStreamReply<T> = Partial<T> & { readonly error?: ApiError };

/** `head` is missing from a message that pcx did not write. */
export interface Stored<Head> {
  readonly sequence: number;
  readonly head: Head | undefined;
  readonly body: Buffer;
}

export type Selector = { seq: number } | { last_by_subj: string } | { seq: 1; next_by_subj: string };

export interface Published {
  readonly stored: boolean;
  /** Its own, or else that of the subject's last message. */
  readonly sequence: number;
  /** An earlier attempt got no answer. */
  readonly repeated: boolean;
}

/**
 * The few JetStream calls that pcx needs. There are no consumers and no direct gets: each read asks the stream's
 * leader, so none comes from a copy that lags and none falls silent after a reconnection.
 */
export class JetStream {
  readonly #connection: ClusterConnection;
  readonly #ready: () => Promise<void>;

  /** `ready` fails while the store must not be used. */
  constructor(connection: ClusterConnection, ready: () => Promise<void> = async () => {}) {
    this.#connection = connection;
    this.#ready = ready;
  }

  /** For calls that are safe to repeat. Any error but an `expected` one is thrown. */
  async call<T>(operation: string, stream: Stream, request: object, expected?: number): Promise<JetStreamReply<T>> {
    await this.#ready();
    const deadline = performance.now() + TIMEOUT_MS;
    do {
      const reply = await this.#attempt<T>(stream, `$JS.API.STREAM.${operation}.${stream.name}`, encodeJson(request));
      if (typeof reply === "object" && !isFromFollower(operation, reply)) {
        if (reply.error && reply.error.err_code !== expected) throw refusal(stream, reply.error);
        return reply;
      }
      await sleep(PAUSE_MS);
    } while (performance.now() < deadline);
    throw noLeader(stream);
  }

  async info(stream: Stream, request: object = {}): Promise<StreamInfo & { total?: number }> {
    return (await this.call<StreamInfo>("INFO", stream, request)) as StreamInfo;
  }

  /** Those that hold a message. */
  async subjects(stream: Stream, filter: string): Promise<string[]> {
    const found = new Set<string>();
    for (let offset = 0; ; ) {
      const { state, total = 0 } = await this.info(stream, { subjects_filter: filter, offset });
      const page = Object.keys(state.subjects ?? {});
      for (const subject of page) found.add(subject);
      if (page.length === 0 || offset + page.length >= total) return [...found];
      offset += page.length - Math.min(SUBJECTS_OVERLAP, Math.floor(page.length / 2));
    }
  }

  /** The server says that there is no such message also when it fails to read one, so its index must agree. */
  async get<Head>(stream: Stream, selector: Selector): Promise<Stored<Head> | undefined> {
    type Found = { message: { seq: number; data?: string } };
    for (let reads = 0; reads < MAX_READS; reads++) {
      const { message } = await this.call<Found>("MSG.GET", stream, selector, NO_MESSAGE);
      if (message) return { sequence: message.seq, ...unframe<Head>(Buffer.from(message.data ?? "", "base64")) };
      if (!(await this.#isIndexed(stream, selector))) return undefined;
    }
    throw new PcxError(
      "unavailable",
      `NATS cannot read a message that its stream ${stream.name} holds; if that lasts, check its logs and its disk`,
    );
  }

  /** The messages from one sequence to another, both included, rising or falling. `wanted` limits reading ahead. */
  async *range<Head>(stream: Stream, from: number, to: number, wanted: number): AsyncGenerator<Stored<Head>> {
    const step = from <= to ? 1 : -1;
    const count = Math.abs(to - from) + 1;
    const atOnce = Math.min(wanted, READS_AT_ONCE);
    for (let done = 0; atOnce > 0 && done < count; done += atOnce) {
      const some = Array.from({ length: Math.min(atOnce, count - done) }, (_, index) =>
        this.get<Head>(stream, { seq: from + step * (done + index) }),
      );
      for (const message of await Promise.all(some)) if (message) yield message;
    }
  }

  /** Removes a subject's messages, or with `before` only those below that sequence. */
  async purge(stream: Stream, filter: string, before?: number): Promise<void> {
    await this.call("PURGE", stream, { filter, seq: before });
  }

  /**
   * Stores once, however often it must ask. With `ifLast`, only if that is still the subject's last sequence.
   * Fails as `unavailable` only if nothing was stored, and as `outcome_unknown` if there is no telling.
   */
  async publish(stream: Stream, subject: string, data: Uint8Array, ifLast?: number): Promise<Published> {
    await this.#ready();
    const conditions = headers();
    conditions.set("Nats-Msg-Id", randomUUID());
    if (ifLast !== undefined) conditions.set("Nats-Expected-Last-Subject-Sequence", String(ifLast));
    const start = performance.now();
    let repeated = false;
    do {
      const reply = await this.#attempt<{ seq: number }>(stream, subject, data, conditions).catch((error: unknown) => {
        if (repeated && hasCode(error, "unavailable")) return "unheard" as const;
        throw error;
      });
      if (typeof reply === "object" && reply.error?.err_code === WRONG_LAST_SEQUENCE) {
        return { stored: false, sequence: Number(/\d+$/.exec(reply.error.description)?.[0] ?? 0), repeated };
      }
      if (typeof reply === "object" && reply.error) throw repeated ? inDoubt(stream) : refusal(stream, reply.error);
      if (typeof reply === "object" && reply.seq) return { stored: true, sequence: reply.seq, repeated };
      if (reply !== "unheard") repeated = true;
      await sleep(PAUSE_MS);
    } while (!this.#connection.closed && performance.now() - start < (repeated ? IN_DOUBT_TIMEOUT_MS : TIMEOUT_MS));
    throw repeated ? inDoubt(stream) : noLeader(stream);
  }

  async #isIndexed(stream: Stream, selector: Selector): Promise<boolean> {
    if ("last_by_subj" in selector) return (await this.subjects(stream, selector.last_by_subj)).length > 0;
    if ("next_by_subj" in selector) return (await this.subjects(stream, selector.next_by_subj)).length > 0;
    const { state } = await this.info(stream, { deleted_details: true });
    return selector.seq >= state.first_seq && selector.seq <= state.last_seq && !state.deleted?.includes(selector.seq);
  }

  /** "unheard" had no effect; "unanswered" may have had. */
  async #attempt<T>(
    stream: Stream,
    subject: string,
    data: Uint8Array,
    extra?: MsgHdrs,
  ): Promise<JetStreamReply<T> | "unheard" | "unanswered"> {
    const client = this.#connection.client();
    let stopListening: Stop | undefined;
    try {
      const message = await new Promise<Msg>((resolve, reject) => {
        // What was sent to a lost leader is never answered.
        stopListening = this.#connection.elections.add((name) => name === stream.name && reject(new Error("replaced")));
        client.request(subject, data, { timeout: ATTEMPT_MS, headers: extra }).then(resolve, reject);
      });
      const reply = decodeJson<JetStreamReply<T>>(message.data);
      const code = reply.error?.err_code ?? 0;
      // In a cluster, the others have agreed to a write before its leader tries to store it.
      if (code === STORE_FAILED && client.info?.cluster) return "unanswered";
      return PASSING.includes(code) ? "unheard" : reply;
    } catch (error) {
      const { code } = error as NatsError;
      if (code === ErrorCode.PermissionsViolation) throw notPermitted(subject);
      return code === ErrorCode.NoResponders ? "unheard" : "unanswered";
    } finally {
      stopListening?.();
    }
  }
}

/** While a stream has no leader, any of its servers describes it, from a copy that may be behind. */
function isFromFollower(
  operation: string,
  { cluster }: JetStreamReply<object> & Pick<Partial<StreamInfo>, "cluster">,
): boolean {
  return operation === "INFO" && cluster?.name !== undefined && !cluster.leader;
}

/**
 * NATS sends its answer to whatever reply subject a client names, so an identity that may only read one stream can
 * still have an answer stored in another. Such a message is never framed, and every reader passes over it.
 */
function unframe<Head>(data: Buffer): Omit<Stored<Head>, "sequence"> {
  try {
    const [head, body] = decodeFramed<Head>(data);
    return { head, body };
  } catch {
    return { head: undefined, body: data };
  }
}

function refusal({ name }: Stream, { err_code: code = 0, description }: ApiError): PcxError {
  if (JETSTREAM_OFF.includes(code)) {
    return new PcxError("invalid", "JetStream is turned off for this NATS account; set jetstream: enabled on it");
  }
  return new PcxError(
    "unavailable",
    `NATS refused a request on the stream ${name} (${description}); ` +
      "check the servers' logs and free space, and that a cluster has three servers running",
  );
}

function noLeader({ name }: Stream): PcxError {
  return new PcxError("unavailable", `the NATS stream ${name} does not answer; check that most NATS servers are up`);
}

export function inDoubt({ name }: Stream): PcxError {
  return new PcxError(
    "outcome_unknown",
    `NATS did not confirm a write to ${name}, which may still have been stored; look before you repeat it`,
  );
}
