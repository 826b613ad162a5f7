import type { Fault } from "../http/fault.ts";
import type { Limit } from "./limit.ts";

/** Few enough to fit in one broadcast. */
const MESSAGES_A_FRAME = 200;

/** A gateway's request that waits for a permit, or that is open. */
export type PermitRequest =
  | { readonly op: "ask"; readonly id: number; readonly limits: readonly Limit[]; readonly waitedMs: number }
  | { readonly op: "hold"; readonly id: number; readonly limits: readonly Limit[] };

/** A rate has at most this many tokens left. */
export interface TokensLeft {
  readonly op: "tokens";
  readonly limit: Limit;
  readonly tokens: number;
}

/** Keeps the next coordinator's ledger up to date. */
export type LedgerUpdate =
  | TokensLeft
  | { readonly op: "clear" }
  | { readonly op: "opened"; readonly gateway: string; readonly id: number; readonly limits: readonly Limit[] }
  | { readonly op: "closed"; readonly gateway: string; readonly id: number };

export type Answer =
  | { readonly op: "grant"; readonly id: number; readonly waitedMs: number }
  | { readonly op: "refuse"; readonly id: number; readonly fault: Fault };

export type ToCoordinator = PermitRequest | TokensLeft | { readonly op: "release"; readonly id: number };
export type FromCoordinator = Answer | LedgerUpdate;

export interface SessionFrame<Message> {
  readonly session: number;
  /** From 0, in each direction. */
  readonly sequence: number;
  /** The batch goes on in the next frame. */
  readonly more?: boolean;
  readonly messages: readonly Message[];
}

/** One end of the link between a gateway and the coordinator. It sends in batches, and notices a frame that was lost. */
export class CoordinatorSession<Out, In> {
  readonly id: number;
  readonly #transmit: (frame: SessionFrame<Out>) => void;
  readonly #defer: (flush: () => void) => void;
  #outgoing: Out[] | undefined;
  #incoming: In[] = [];
  #sent = 0;
  #received = 0;

  /** A `local` session has both ends in this process, and gains nothing by waiting for a batch to fill. */
  constructor(id: number, local: boolean, transmit: (frame: SessionFrame<Out>) => void) {
    this.id = id;
    this.#transmit = transmit;
    this.#defer = local ? queueMicrotask : setImmediate;
  }

  /** With no message, it still sends a frame, by which the other end can tell that it has missed none. */
  send(message?: Out): void {
    if (!this.#outgoing) {
      this.#outgoing = [];
      const defer = this.#defer;
      defer(() => this.flush());
    }
    if (message) this.#outgoing.push(message);
  }

  flush(): void {
    const waiting = this.#outgoing;
    if (!waiting) return;
    this.#outgoing = undefined;
    do {
      const messages = waiting.splice(0, MESSAGES_A_FRAME);
      this.#transmit({ session: this.id, sequence: this.#sent++, more: waiting.length > 0, messages });
    } while (waiting.length > 0);
  }

  /** Passes on each batch once it is whole. False if a frame was lost, which ends the session. */
  receive({ sequence, more, messages }: SessionFrame<In>, onBatch: (batch: readonly In[]) => void): boolean {
    if (sequence !== this.#received++) return false;
    this.#incoming.push(...messages);
    if (!more) onBatch(this.#incoming.splice(0));
    return true;
  }
}
