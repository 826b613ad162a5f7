import { HOP_BY_HOP_HEADERS, REQUEST_ID_HEADER } from "../../proto/http.ts";
import { headerValue, hopHeadersNamedIn, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead } from "../http/reply.ts";

// Alt-Svc would invite the caller to go round the gateway.
const NOT_PASSED_BACK: ReadonlySet<string> = new Set([...HOP_BY_HOP_HEADERS, "alt-svc", REQUEST_ID_HEADER]);

/** Over HTTP/1.1, undici gives raw headers and trailers as a list of buffers. */
export function textOf(fields: unknown): RawHeaders {
  // Not `map`: once compiled, it makes another kind of array, and V8 must compile all that reads headers again.
  const texts: RawHeaders = [];
  for (const field of fields as Buffer[]) texts.push(field.toString("latin1"));
  return texts;
}

/** Throws if the reply is framed in a way that cannot be passed on. */
export function replyHeadOf(method: string, status: number, statusText: string, received: RawHeaders): ReplyHead {
  const hopHeaders = hopHeadersNamedIn(headerValue(received, "connection"));
  const headers: RawHeaders = [];
  let length: string | undefined;
  for (let at = 0; at < received.length; at += 2) {
    const name = received[at] as string;
    const value = received[at + 1] ?? "";
    const lower = name.toLowerCase();
    if (lower === "content-length") length = value;
    else if (!NOT_PASSED_BACK.has(lower) && !hopHeaders.includes(lower)) headers.push(name, value);
    else if (lower === "transfer-encoding" && value.trim().toLowerCase() !== "chunked") {
      throw new Error("its Transfer-Encoding is not plain chunked");
    }
  }
  const hasBody = method !== "HEAD" && status >= 200 && status !== 204 && status !== 304;
  return { status, statusText: /^[\x20-\x7e]*$/.test(statusText) ? statusText : "", headers, length, hasBody };
}
