import { totalmem } from "node:os";
import type { Readable } from "node:stream";
import { GiB, KiB, MINUTE, MiB } from "../../proto/units.ts";
import { type Fault, FaultError } from "../http/fault.ts";
import { firstHeaderValue } from "../http/headers.ts";
import { isStream } from "../http/request.ts";
import type { Permit } from "../policy/decision.ts";
import type { RequestContext } from "./context.ts";
import type { Outcome } from "./stage.ts";

/** The rest is for the process itself, its sockets, and garbage that has not been collected yet. */
export const SHARE_OF_MEMORY = 0.4;
export const MAX_BUDGET_BYTES = 4 * GiB;
/** A reply this small is always taken: it may hold a token that cannot be had again. */
const UNCOUNTED_REPLY_BYTES = 64 * KiB;
const UNROUTED_IDLE_MS = MINUTE;
const GROWTH = 4;
const NO_BYTES = Buffer.alloc(0);

/** Not `overloaded`, which would say that nothing was sent. */
export const REPLY_LOST: Fault = {
  code: "upstream_failed",
  detail:
    "this gateway had no memory left to hold the reply; the upstream has acted, so check before sending the request again",
};

/** The memory that this process may use: its cgroup's limit or the machine's, shared among `processes`. */
export function memoryFor(processes: number): number {
  return Math.min(process.constrainedMemory() || Infinity, totalmem()) / processes;
}

/** Bounds the memory of all the bodies that the gateway holds whole. Each counts until its request ends. */
export class BodyBudget {
  readonly maxBytes: number;
  #heldBytes = 0;

  constructor(memoryBytes: number) {
    this.maxBytes = Math.min(memoryBytes * SHARE_OF_MEMORY, MAX_BUDGET_BYTES);
  }

  get heldBytes(): number {
    return this.#heldBytes;
  }

  /** Says why, if there is no room. */
  reserve(context: RequestContext, bytes: number): Fault | undefined {
    if (this.#heldBytes + bytes > this.maxBytes) {
      const full = `this gateway's ${Math.floor(this.maxBytes / MiB)} MB for bodies that it must hold whole are taken`;
      return { code: "overloaded", detail: `${full}; try again, give it more memory, or add gateways` };
    }
    if (context.finished) return undefined;
    this.#heldBytes += bytes;
    context.onFinish(() => (this.#heldBytes -= bytes));
    return undefined;
  }
}

export interface BodyLimit {
  readonly maxBytes: number;
  /** Says what to do about a larger one. */
  readonly tooLarge?: string;
  /** The memory that it will take, as a multiple of its size, once it has been parsed or copied. */
  readonly weight?: number;
}

/** Gathers one body within its own limit and the budget. It copies, since each piece may pin a much larger buffer. */
export class BodyBuffer {
  readonly #context: RequestContext;
  readonly #budget: BodyBudget;
  readonly #limit: BodyLimit;
  readonly #direction: "request" | "reply";
  readonly #expectedBytes: number;
  #bytes: Buffer = NO_BYTES;
  #length = 0;
  #countedBytes: number;

  /** `statedLength` is its `Content-Length`. */
  constructor(
    context: RequestContext,
    budget: BodyBudget,
    limit: BodyLimit,
    direction: "request" | "reply",
    statedLength?: string,
  ) {
    this.#context = context;
    this.#budget = budget;
    this.#limit = limit;
    this.#direction = direction;
    this.#expectedBytes = Math.min(Number(statedLength ?? Infinity), limit.maxBytes);
    this.#countedBytes = direction === "reply" ? UNCOUNTED_REPLY_BYTES : 0;
  }

  /** Says why, if there is no room for it. */
  add(chunk: Buffer): Fault | undefined {
    const length = this.#length + chunk.length;
    if (length > this.#limit.maxBytes) return this.#tooLarge();
    if (length > this.#bytes.length) {
      const isFirst = this.#length === 0;
      const capacity = isFirst ? length : Math.max(length, Math.min(length * GROWTH, this.#expectedBytes));
      const noRoom = this.#count(capacity);
      if (noRoom) return this.#direction === "request" ? noRoom : REPLY_LOST;
      // Most bodies come in one piece.
      this.#bytes = isFirst ? chunk : Buffer.concat([this.#bytes.subarray(0, this.#length), chunk], capacity);
    } else chunk.copy(this.#bytes, this.#length);
    this.#length = length;
    return undefined;
  }

  /** Empties it. */
  take(): Buffer {
    const whole = this.#bytes.subarray(0, this.#length);
    this.#bytes = NO_BYTES;
    this.#length = 0;
    return whole;
  }

  #count(capacity: number): Fault | undefined {
    const more = capacity - this.#countedBytes;
    if (more <= 0) return undefined;
    this.#countedBytes = capacity;
    return this.#budget.reserve(this.#context, more * (this.#limit.weight ?? 1));
  }

  #tooLarge(): Fault {
    const { maxBytes, tooLarge } = this.#limit;
    const detail = tooLarge ?? `this body must be read whole, and is over ${maxBytes / MiB} MB; send less at once`;
    return { code: "too_large", detail };
  }
}

/** For a request's body that must be seen before any of it leaves. `context.body` becomes the whole of it. */
export function withWholeBody(
  context: RequestContext,
  budget: BodyBudget,
  limit: BodyLimit,
  use: (body: Buffer) => Outcome,
): Outcome | Promise<Outcome> {
  const { body } = context;
  if (isStream(body)) return readWholeBody(context, budget, limit).then(use);
  const whole = body ?? NO_BYTES;
  return new BodyBuffer(context, budget, limit, "request").add(whole) ?? use(whole);
}

/** The same, for a body that is still arriving. It never settles if the request ends first. */
export function readWholeBody(context: RequestContext, budget: BodyBudget, limit: BodyLimit): Promise<Buffer> {
  const { request, watchdog, permit } = context;
  const stream = context.body as Readable;
  const buffer = new BodyBuffer(context, budget, limit, "request", firstHeaderValue(request.headers, "content-length"));
  // The models API has no permit until it has read which model is asked for.
  watchdog.expect("body", (permit as Permit | undefined)?.timeouts.idleMs ?? UNROUTED_IDLE_MS);
  return new Promise((resolve, reject) => {
    const onData = (chunk: Buffer): void => {
      watchdog.progress();
      const fault = buffer.add(chunk);
      if (!fault) return;
      stream.destroy();
      reject(new FaultError(fault));
    };
    stream.on("data", onData).once("end", () => {
      // A refusal may still be on its way, as when the caller's token was revoked meanwhile.
      if (context.finished) return;
      watchdog.expect("body", Infinity);
      context.body = buffer.take();
      resolve(context.body);
    });
  });
}
