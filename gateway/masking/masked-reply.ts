import { headerValue, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import type { Exchange } from "../pipeline/context.ts";
import { CODINGS } from "./codings.ts";
import { CompressedReply } from "./compressed-reply.ts";
import type { Masker } from "./masker.ts";
import { Scanner } from "./scanner.ts";

/** Where an upstream's reply goes so that no secret reaches the caller. Throws if the body cannot be scanned. */
export function maskedReply(exchange: Exchange, masker: Masker, head: ReplyHead): ReplySink {
  const plain = new MaskedReply(exchange, masker);
  const encoding = head.hasBody && headerValue(head.headers, "content-encoding")?.toLowerCase();
  // Some stores label plain bodies with a character set here; no client decodes anything for it.
  if (!encoding || ["identity", "none", "utf-8", "binary"].includes(encoding)) return plain;
  const coding = CODINGS.get(encoding);
  if (!coding)
    throw new Error(`its Content-Encoding, ${masker.maskText(encoding)}, cannot be checked for the credential`);
  if (head.status === 206) throw new Error("a range of a compressed body cannot be checked for the credential");
  return new CompressedReply(exchange, masker, coding, plain);
}

export function maskHeaders(exchange: Exchange, masker: Masker, headers: RawHeaders): RawHeaders {
  return headers.map((text) => {
    const masked = masker.maskText(text);
    if (masked !== text) exchange.record.masked = true;
    return masked;
  });
}

class MaskedReply implements ReplySink {
  readonly #exchange: Exchange;
  readonly #masker: Masker;
  readonly #scanner: Scanner;

  constructor(exchange: Exchange, masker: Masker) {
    this.#exchange = exchange;
    this.#masker = masker;
    this.#scanner = new Scanner(masker);
  }

  head(head: ReplyHead): void {
    const headers = maskHeaders(this.#exchange, this.#masker, head.headers);
    this.#exchange.head({ ...head, statusText: this.#masker.maskText(head.statusText), headers });
  }

  write(chunk: Buffer): boolean {
    const safe = this.#scanner.push(chunk);
    if (this.#scanner.found) this.#exchange.record.masked = true;
    return safe.length === 0 || this.#exchange.write(safe);
  }

  onDrain(resume: () => void): void {
    this.#exchange.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    const rest = this.#scanner.flush();
    if (rest.length > 0) this.#exchange.write(rest);
    this.#exchange.end(maskHeaders(this.#exchange, this.#masker, trailers));
  }
}
