import type { Readable } from "node:stream";
import { GiB, MiB } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import type { Exchange } from "../pipeline/context.ts";

/** Twice what Anthropic takes, and above what OpenAI does. */
export const MAX_BODY_BYTES = 64 * MiB;
const MAX_HELD_BYTES = GiB;

const TOO_LARGE: Fault = {
  code: "too_large",
  detail: `a model request may be up to ${MAX_BODY_BYTES / MiB} MB; send less, or link to its files`,
};
const FULL: Fault = {
  code: "overloaded",
  detail: `this gateway holds ${MAX_HELD_BYTES / GiB} GB of open model requests; try again, or add gateways`,
};

/** A model request must be read before it is sent. This bounds the memory that all of them take. */
export class WholeBodies {
  #heldBytes = 0;

  /** Counts a decoded body until its exchange ends. False if there is no room, and the exchange has failed. */
  hold(exchange: Exchange, bytes: number): boolean {
    this.#heldBytes += bytes;
    exchange.onFinish(() => {
      this.#heldBytes -= bytes;
    });
    if (this.#heldBytes > MAX_HELD_BYTES) exchange.fail(FULL);
    return !exchange.finished;
  }

  /** Calls `use`, unless the exchange ends first. */
  read(exchange: Exchange, body: Buffer | Readable | null, idleMs: number, use: (body: Buffer) => void): void {
    if (body === null || Buffer.isBuffer(body)) {
      use(body ?? Buffer.alloc(0));
      return;
    }
    const chunks: Buffer[] = [];
    let bytes = 0;
    const stalled = setTimeout(() => {
      exchange.fail({ code: "timeout", detail: `no byte of the request's body came for ${idleMs} ms; send it again` });
    }, idleMs);
    const take = (chunk: Buffer): void => {
      stalled.refresh();
      chunks.push(chunk);
      bytes += chunk.length;
      this.#heldBytes += chunk.length;
      if (bytes > MAX_BODY_BYTES) exchange.fail(TOO_LARGE);
      else if (this.#heldBytes > MAX_HELD_BYTES) exchange.fail(FULL);
    };
    exchange.onFinish(() => {
      clearTimeout(stalled);
      body.off("data", take);
      this.#heldBytes -= bytes;
    });
    body.on("data", take).once("end", () => {
      clearTimeout(stalled);
      if (!exchange.finished) use(Buffer.concat(chunks.splice(0)));
    });
  }
}
