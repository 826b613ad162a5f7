import { Aborter, type Signal } from "../../platform/signal.ts";
import { errorOf, type Failure, failureOf, hasCode } from "../../proto/failure.ts";
import type { Incoming, ProcessAddress, Requests } from "../mesh.ts";
import { cancelled, stoppedMidway } from "../rules.ts";

/** Each side numbers what it asks. `parent` is the number of the request that a callback belongs to. */
export type RequestFrame =
  | ({ readonly id: number; readonly body: Uint8Array } & RequestHeader)
  | { readonly kind: "cancel"; readonly id: number }
  | { readonly kind: "reply"; readonly id: number; readonly body: Uint8Array }
  | { readonly kind: "failure"; readonly id: number; readonly failure: Failure };

type RequestHeader =
  | { readonly kind: "request"; readonly to: ProcessAddress; readonly deadline: number }
  | { readonly kind: "callback"; readonly parent: number };

interface PendingRequest {
  resolve(body: Uint8Array): void;
  reject(error: unknown): void;
  readonly callback: Incoming["callback"] | undefined;
}

/** Carries requests, their callbacks and their cancellation to one other process, and back. */
export class RequestChannel {
  readonly #local: Pick<Requests, "send">;
  readonly #write: (frame: RequestFrame) => void;
  readonly #asked = new Map<number, PendingRequest>();
  readonly #answering = new Map<number, Aborter>();
  #lastId = 0;

  constructor(local: Pick<Requests, "send">, write: (frame: RequestFrame) => void) {
    this.#local = local;
    this.#write = write;
  }

  /** Has the other process answer a request. */
  forward(to: ProcessAddress, { body, deadline, signal, callback }: Incoming): Promise<Uint8Array> {
    return this.#ask({ kind: "request", to, deadline }, body, signal, callback);
  }

  receive(frame: RequestFrame): void {
    const { id } = frame;
    if (frame.kind === "reply") this.#asked.get(id)?.resolve(frame.body);
    else if (frame.kind === "failure") this.#asked.get(id)?.reject(errorOf(frame.failure));
    else if (frame.kind === "cancel") this.#answering.get(id)?.abort();
    else void this.#answer(frame);
  }

  /** Call when the other process is gone. */
  close(): void {
    for (const { reject } of this.#asked.values()) reject(stoppedMidway());
    for (const signal of this.#answering.values()) signal.abort();
  }

  async #ask(
    header: RequestHeader,
    body: Uint8Array,
    signal: Signal,
    callback?: PendingRequest["callback"],
  ): Promise<Uint8Array> {
    const id = ++this.#lastId;
    const cancel = (): void => {
      // The other side keeps the deadline itself, and its handler must see a timeout as one.
      if (!hasCode(signal.reason, "timeout")) this.#write({ kind: "cancel", id });
      this.#asked.get(id)?.reject(cancelled());
    };
    signal.addEventListener("abort", cancel);
    try {
      return await new Promise((resolve, reject) => {
        this.#asked.set(id, { resolve, reject, callback });
        this.#write({ ...header, id, body });
      });
    } finally {
      this.#asked.delete(id);
      signal.removeEventListener("abort", cancel);
    }
  }

  async #answer(frame: RequestFrame & RequestHeader): Promise<void> {
    const { id } = frame;
    const signal = new Aborter();
    this.#answering.set(id, signal);
    try {
      this.#write({ kind: "reply", id, body: await this.#deliver(frame, signal) });
    } catch (error) {
      this.#write({ kind: "failure", id, failure: failureOf(error) });
    } finally {
      this.#answering.delete(id);
    }
  }

  #deliver(frame: RequestFrame & RequestHeader, signal: Signal): Promise<Uint8Array> {
    if (frame.kind === "callback")
      return this.#asked.get(frame.parent)?.callback?.(frame.body, signal) ?? Promise.reject(cancelled());
    return this.#local.send(frame.to, frame.body, {
      timeoutMs: Math.max(1, frame.deadline - Date.now()),
      signal,
      onCallback: (body, withdrawn) => this.#ask({ kind: "callback", parent: frame.id }, body, withdrawn),
    });
  }
}
