/** Requests by tools and by pcx itself. */

import type { HttpOutcome } from "../../proto/module/http-port.ts";
import { MiB } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import { headerValue, pairsOf, type RawHeaders, withoutHeaders } from "../http/headers.ts";
import { splitTarget } from "../http/query.ts";
import type { Downstream, ReplyHead } from "../http/reply.ts";
import type { InboundRequest } from "../http/request.ts";
import { newRequestId } from "../http/request-id.ts";
import { CODINGS } from "../masking/codings.ts";
import type { Policy } from "../policy/policy.ts";
import type { DirectRequest } from "../upstream/direct-request.ts";
import { type BodyBudget, BodyBuffer } from "./body-buffer.ts";
import type { RequestContext, RequestOptions } from "./context.ts";
import type { Pipeline } from "./pipeline.ts";
import { ReadPacer } from "./read-pacer.ts";
import { StreamedReply, type StreamOutcome } from "./streamed-reply.ts";

export const MAX_REPLY_BYTES = 16 * MiB;
const MAX_DIRECT_REPLY_BYTES = MiB;
const ENCODING = new Set(["content-encoding"]);

/** A request whose body is at hand. */
export interface WholeRequest {
  /** Default: a new one. */
  readonly id?: string | undefined;
  readonly client?: string | undefined;
  readonly method: string;
  readonly target: string;
  readonly headers?: RawHeaders;
  readonly body?: Uint8Array | string | undefined;
}

export function inbound({
  id = newRequestId(),
  client,
  method,
  target,
  headers = [],
  body,
}: WholeRequest): InboundRequest {
  return { id, client, method, target, headers, takeBody: () => (body === undefined ? null : Buffer.from(body)) };
}

export interface FetchOptions extends RequestOptions {
  readonly maxReplyBytes?: number | undefined;
  /** Hears of the request before it runs, and so can abandon it. */
  readonly onBegin?: (context: RequestContext) => void;
}

export interface FetcherDeps {
  readonly pipeline: Pipeline;
  readonly policy: Policy;
  readonly bodies: BodyBudget;
}

/** pcx's own `fetch`. It follows no redirect, and never rejects: with no reply, the record says why. */
export class Fetcher {
  readonly #deps: FetcherDeps;

  constructor(deps: FetcherDeps) {
    this.#deps = deps;
  }

  fetch(request: WholeRequest, options: FetchOptions): Promise<HttpOutcome> {
    const { pipeline, bodies } = this.#deps;
    return new Promise((resolve) => {
      const reply = new CollectedReply(bodies, options.maxReplyBytes ?? MAX_REPLY_BYTES, resolve);
      reply.context = pipeline.begin(inbound(request), reply, options);
      options.onBegin?.(reply.context);
      // A token's renewal must not wait behind tools' large replies.
      if (options.principal.isInternal) pipeline.run(reply.context);
      else pacer.start(reply.beganAt, () => pipeline.run(reply.context));
    });
  }

  /** Resolves as the reply begins. `signal` abandons the request. */
  stream(request: WholeRequest, options: FetchOptions, signal?: AbortSignal): Promise<StreamOutcome> {
    const { pipeline, bodies } = this.#deps;
    return new Promise((resolve) => {
      const reply = new StreamedReply(bodies, options.maxReplyBytes ?? MAX_REPLY_BYTES, resolve);
      const context = pipeline.begin(inbound(request), reply, options);
      const abandon = (): void => context.abandon();
      reply.context = context;
      options.onBegin?.(context);
      signal?.addEventListener("abort", abandon);
      context.onFinish(() => signal?.removeEventListener("abort", abandon));
      if (signal?.aborted) abandon();
      else pipeline.run(context);
    });
  }

  fetchDirect({ logAs, destination, timeouts, timeout, ...request }: DirectRequest): Promise<HttpOutcome> {
    const { workspace, caller, rule, connection } = logAs;
    const permit = { allow: true, rule, destination, limits: [], timeouts } as const;
    const [path, query] = splitTarget(request.target);
    return this.fetch(
      { ...request, headers: [...request.headers, "User-Agent", "pcx"] },
      {
        principal: this.#deps.policy.internalPrincipal(workspace, caller, []),
        router: () => ({ kind: "direct", path, query, permit, onBehalfOf: connection }),
        timeout,
        maxReplyBytes: MAX_DIRECT_REPLY_BYTES,
      },
    );
  }
}

/** One for the process, as the event loop is. */
const pacer = new ReadPacer();

class CollectedReply implements Downstream {
  context!: RequestContext;
  readonly beganAt = performance.now();
  readonly #budget: BodyBudget;
  readonly #maxBytes: number;
  readonly #settle: (outcome: HttpOutcome) => void;
  #head!: ReplyHead;
  #buffer!: BodyBuffer;

  constructor(budget: BodyBudget, maxBytes: number, settle: (outcome: HttpOutcome) => void) {
    this.#budget = budget;
    this.#maxBytes = maxBytes;
    this.#settle = settle;
  }

  head(head: ReplyHead): void {
    const limit = { maxBytes: this.#maxBytes, tooLarge: this.#tooLarge().detail };
    this.#head = head;
    this.#buffer = new BodyBuffer(this.context, this.#budget, limit, "reply", head.length);
  }

  write(chunk: Buffer): boolean {
    const fault = this.#buffer.add(chunk);
    if (fault) this.context.fail(fault);
    return pacer.count(chunk.length);
  }

  onDrain(resume: () => void): void {
    pacer.onTurn(this.beganAt, resume);
  }

  end(): void {
    const { record } = this.context;
    const { status, headers } = this.#head;
    const sent = this.#buffer.take();
    // A range of compressed bytes cannot be decoded alone.
    const coding =
      sent.length > 0 && status !== 206 && CODINGS.get(headerValue(headers, "content-encoding")?.toLowerCase() ?? "");
    try {
      const body = coding ? coding.whole(sent, { maxOutputLength: this.#maxBytes }) : sent;
      this.#settle({
        record,
        reply: { status, headers: pairsOf(coding ? withoutHeaders(headers, ENCODING) : headers), body },
      });
    } catch (error) {
      const damaged: Fault = {
        code: "upstream_failed",
        detail: `${record.host} sent a compressed body that does not decode`,
      };
      this.context.fail(error instanceof RangeError ? this.#tooLarge() : damaged);
    }
  }

  refuse(): void {
    this.#settle({ record: this.context.record });
  }

  cut(): void {
    this.refuse();
  }

  #tooLarge(): Fault {
    const detail = `the reply of ${this.context.record.host} is over ${this.#maxBytes / MiB} MB; ask for less, or stream it through /c/…`;
    return { code: "too_large", detail };
  }
}
