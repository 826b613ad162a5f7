import { errorOf, type PcxError } from "../../proto/failure.ts";
import { KiB } from "../../proto/units.ts";
import { cancelled } from "../rules.ts";
import type { FrameContent, RpcFrame, Side } from "./frames.ts";
import type { Peer } from "./subjects.ts";

/** A longer body is pulled piece by piece, so that no receiver is sent more than it has asked for. */
const PIECE_BYTES = 256 * KiB;
/** The other side is lost after this many heartbeats are missed. */
const SILENT_BEATS = 5;
/** A failure must fit in one message. */
const MAX_DETAIL_CHARACTERS = 32 * KiB;

export interface ExchangeEvents {
  send(frame: FrameContent, body?: Uint8Array): void;
  /** The other side's whole body. */
  received(body: Uint8Array): void;
  /** Called once, with no failure if all went well. */
  ended(failure: PcxError | undefined): void;
  lost(): PcxError;
}

/** One side of one request and its reply: the bodies in both directions, the deadline, and heartbeats. */
export class Exchange {
  /** Unknown to the client until the process that took the request sends its first frame. */
  peer: Peer | undefined;
  readonly #other: Side;
  readonly #events: ExchangeEvents;
  readonly #timer: NodeJS.Timeout;
  #outgoing: Uint8Array | undefined;
  #incoming: { size: number; length: number; pieces: Uint8Array[] } | "whole" | undefined;
  #children: Set<Exchange> | undefined;
  #silentBeats = 0;
  #isFresh = true;
  #isOpen = true;

  constructor(side: Side, timeoutMs: number, timedOut: () => PcxError, events: ExchangeEvents) {
    this.#other = side === "asker" ? "answerer" : "asker";
    this.#events = events;
    this.#timer = setTimeout(() => this.fail(timedOut()), timeoutMs);
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  /** Callbacks, which end with it. */
  get children(): Set<Exchange> {
    this.#children ??= new Set();
    return this.#children;
  }

  /** `frame` is the ask or the answer. */
  sendBody(frame: FrameContent, body: Uint8Array): void {
    this.#outgoing = body;
    this.#sendPiece(frame, 0);
  }

  receiveBody(size: number, first: Uint8Array): void {
    if (this.#incoming) return;
    this.#incoming = { size, length: 0, pieces: [] };
    this.#takePiece(0, first);
  }

  hear(frame: RpcFrame, body: Uint8Array): void {
    this.#silentBeats = 0;
    if (frame.kind === "pull") this.#sendPiece({ kind: "piece", to: this.#other, offset: frame.offset }, frame.offset);
    if (frame.kind === "piece") this.#takePiece(frame.offset, body);
    if (frame.kind === "end") this.end(errorOf(frame.failure));
  }

  /** Once a second. An exchange that is over sooner costs no message but its ask and its answer. */
  beat(): void {
    if (this.#isFresh) this.#isFresh = false;
    else if (++this.#silentBeats > SILENT_BEATS) this.fail(this.#events.lost());
    // Pulling again mends a pull or a piece that a reconnection lost.
    else if (this.peer && !this.#pull()) this.#events.send({ kind: "alive", to: this.#other });
  }

  /** Ends it on both sides. */
  fail(failure: PcxError): void {
    if (!this.#isOpen) return;
    const detail = failure.message.slice(0, MAX_DETAIL_CHARACTERS);
    this.#events.send({ kind: "end", to: this.#other, failure: { code: failure.code, detail } });
    this.end(failure);
  }

  end(failure?: PcxError): void {
    if (!this.#isOpen) return;
    this.#isOpen = false;
    clearTimeout(this.#timer);
    for (const child of this.#children ?? []) child.fail(cancelled());
    this.#events.ended(failure);
  }

  #sendPiece(frame: FrameContent, offset: number): void {
    if (!this.#outgoing || !this.#isOpen) return;
    this.#events.send(frame, this.#outgoing.subarray(offset, offset + PIECE_BYTES));
    if (this.#other === "asker" && offset + PIECE_BYTES >= this.#outgoing.length) this.end();
  }

  #takePiece(offset: number, piece: Uint8Array): void {
    const incoming = this.#incoming;
    if (typeof incoming !== "object" || offset !== incoming.length) return;
    if (piece.length !== Math.min(PIECE_BYTES, incoming.size - offset)) return;
    incoming.pieces.push(piece);
    incoming.length += piece.length;
    if (incoming.length < incoming.size) {
      this.#pull();
    } else {
      this.#incoming = "whole";
      this.#events.received(Buffer.concat(incoming.pieces));
    }
  }

  #pull(): boolean {
    if (typeof this.#incoming !== "object") return false;
    this.#events.send({ kind: "pull", to: this.#other, offset: this.#incoming.length });
    return true;
  }
}
