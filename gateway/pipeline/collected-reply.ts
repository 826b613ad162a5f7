import type { HttpOutcome } from "../../proto/module/http-port.ts";
import { MiB } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import { headerValue, pairsOf, withoutHeaders } from "../http/headers.ts";
import type { Recipient, ReplyHead } from "../http/reply.ts";
import { CODINGS } from "../masking/codings.ts";
import type { Exchange } from "./context.ts";

const MAX_BODY_BYTES = 16 * MiB;
const ENCODING = new Set(["content-encoding"]);

/** Takes a whole reply into memory, for a tool. */
export class CollectedReply implements Recipient {
  readonly outcome: Promise<HttpOutcome>;
  exchange!: Exchange;
  #settle!: (outcome: HttpOutcome) => void;
  #head!: ReplyHead;
  readonly #chunks: Buffer[] = [];
  readonly #maxBytes: number;

  constructor(maxBytes = MAX_BODY_BYTES) {
    this.#maxBytes = maxBytes;
    this.outcome = new Promise((resolve) => {
      this.#settle = resolve;
    });
  }

  head(head: ReplyHead): void {
    this.#head = head;
  }

  write(chunk: Buffer): boolean {
    if (this.exchange.record.replyBytes > this.#maxBytes) this.exchange.fail(this.#tooLarge());
    else this.#chunks.push(chunk);
    return true;
  }

  onDrain(): void {}

  end(): void {
    const { record } = this.exchange;
    const { status, headers } = this.#head;
    const sent = Buffer.concat(this.#chunks);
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
      this.#settle({ record: Object.assign(record, error instanceof RangeError ? this.#tooLarge() : damaged) });
    }
  }

  refuse(): void {
    this.#settle({ record: this.exchange.record });
  }

  cut(): void {
    this.refuse();
  }

  #tooLarge(): Fault {
    const detail = `the reply of ${this.exchange.record.host} is over ${this.#maxBytes / MiB} MB; ask for less, or stream it through /c/…`;
    return { code: "too_large", detail };
  }
}
