/** Some SDKs, such as Slack's, repeat their key as a field of the form that they post. */
import { type Readable, Transform } from "node:stream";
import { failureOf } from "../../proto/failure.ts";
import { KiB, MiB } from "../../proto/units.ts";
import { headerValue, withoutHeaders } from "../http/headers.ts";
import { withoutPairs } from "../http/query.ts";
import { MASK, Masker } from "../masking/masker.ts";
import { Scanner } from "../masking/scanner.ts";
import type { Permit } from "../policy/decision.ts";
import type { OutboundRequest } from "../upstream/transfer.ts";
import { readWhole } from "./body-buffer.ts";
import type { Exchange } from "./context.ts";
import { holdsToken } from "./headers.ts";

const MAX_EDITED_BYTES = MiB;
/** A longer part is content, and not a field that holds a key. */
const MAX_FIELD_LENGTH = 2 * KiB;
const LENGTH = new Set(["content-length"]);

export function isForm(type: string | undefined): boolean {
  return type !== undefined && /^(application\/x-www-form-urlencoded|multipart\/form-data)/i.test(type);
}

/** Sends the form less any field that holds the token. In one too large to hold, the token is overwritten instead. */
export function sendWithoutToken(
  exchange: Exchange,
  permit: Permit,
  request: OutboundRequest,
  token: string,
  send: (request: OutboundRequest) => void,
): void {
  const sendEdited = (whole: Buffer): void => {
    const form = whole.toString("latin1");
    const edited = withoutFields(form, headerValue(request.headers, "content-type") ?? "", token);
    if (edited === form) send({ ...request, body: whole });
    else send({ ...request, headers: withoutHeaders(request.headers, LENGTH), body: Buffer.from(edited, "latin1") });
  };
  const body = request.body as Buffer | Readable;
  if (Buffer.isBuffer(body)) sendEdited(body);
  else if (Number(headerValue(request.headers, "content-length")) <= MAX_EDITED_BYTES) {
    readWhole(exchange, permit, body, MAX_EDITED_BYTES)
      .then(sendEdited)
      .catch((error: unknown) => exchange.fail(failureOf(error)));
  } else send({ ...request, body: body.pipe(overwriting(token)) });
}

function withoutFields(form: string, type: string, token: string): string {
  if (!/^multipart/i.test(type))
    return holdsToken(form, token) ? (withoutPairs(form, (pair) => holdsToken(pair, token)) ?? "") : form;
  if (!form.includes(token)) return form;
  const delimiter = `--${/boundary="?([^";]+)/i.exec(type)?.[1]}`;
  return form
    .split(delimiter)
    .filter((part) => part.length > MAX_FIELD_LENGTH || /; *filename/i.test(part) || !part.includes(token))
    .join(delimiter)
    .replaceAll(token, MASK.repeat(token.length));
}

function overwriting(token: string): Transform {
  const scanner = new Scanner(Masker.of([token]) as Masker);
  return new Transform({
    transform: (chunk: Buffer, _, done) => done(null, scanner.push(chunk)),
    flush: (done) => done(null, scanner.flush()),
  }).on("error", () => {});
}
