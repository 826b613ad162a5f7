import { headerValue, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import { codingsOf } from "./codings.ts";
import { CompressedReply } from "./compressed-reply.ts";
import type { MaskingContext } from "./context.ts";
import { DecodedReply } from "./decoded-reply.ts";
import type { Masker } from "./masker.ts";
import { Scanner } from "./scanner.ts";

/**
 * Where an upstream's reply goes so that no secret reaches the caller. Throws if the body cannot be scanned.
 * If a later stage `readsEvents`, a compressed body that is not JSON is passed on decoded.
 */
export function maskedReply(context: MaskingContext, masker: Masker, head: ReplyHead, readsEvents = false): ReplySink {
  const masked = new MaskedReply(context, masker);
  // A range cannot be decoded, nor can a coding that pcx never offers. Both are stored data, and are scanned as they are.
  const encoding = head.hasBody && head.status !== 206 && headerValue(head.headers, "content-encoding");
  if (!encoding) return masked;
  const codings = codingsOf(encoding);
  if (codings.length === 0) return masked;
  if (readsEvents && !/json/i.test(headerValue(head.headers, "content-type") ?? ""))
    return new DecodedReply(context, codings, masked);
  return new CompressedReply(context, masker, codings, masked);
}

export function maskHeaders(context: MaskingContext, masker: Masker, headers: RawHeaders): RawHeaders {
  if (headers.every((text) => masker.maskText(text) === text)) return headers;
  context.noteMasked();
  return headers.map((text) => masker.maskText(text));
}

/** Writes masks into the bytes as they pass. */
class MaskedReply implements ReplySink {
  readonly #context: MaskingContext;
  readonly #masker: Masker;
  readonly #scanner: Scanner;

  constructor(context: MaskingContext, masker: Masker) {
    this.#context = context;
    this.#masker = masker;
    this.#scanner = new Scanner(masker);
  }

  head({ status, statusText, headers, length, hasBody, neverIndexed }: ReplyHead): void {
    const safe = maskHeaders(this.#context, this.#masker, headers);
    const safeText = this.#masker.maskText(statusText);
    this.#context.head({ status, statusText: safeText, headers: safe, length, hasBody, neverIndexed });
  }

  write(chunk: Buffer): boolean {
    const safe = this.#scanner.push(chunk);
    if (this.#scanner.found) this.#context.noteMasked();
    return safe.length === 0 || this.#context.write(safe);
  }

  onDrain(resume: () => void): void {
    this.#context.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    const rest = this.#scanner.flush();
    if (rest.length > 0) this.#context.write(rest);
    this.#context.end(maskHeaders(this.#context, this.#masker, trailers));
  }
}
