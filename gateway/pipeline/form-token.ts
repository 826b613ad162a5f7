import { Transform } from "node:stream";
import { KiB, MiB } from "../../proto/units.ts";
import { firstHeaderValue, withoutHeaders } from "../http/headers.ts";
import { isStream } from "../http/request.ts";
import { withoutToken } from "../http/token.ts";
import { MASK, Masker } from "../masking/masker.ts";
import { Scanner } from "../masking/scanner.ts";
import { withWholeBody } from "./body-buffer.ts";
import type { Stage } from "./stage.ts";

export const MAX_EDITED_BYTES = MiB;
/** A longer part is content, and not a field that holds a key. */
const MAX_FIELD_LENGTH = 2 * KiB;
const FORM_TYPE = /^(application\/x-www-form-urlencoded|multipart\/form-data)/i;
const LENGTH = new Set(["content-length"]);

/**
 * Some SDKs, such as Slack's, repeat their key as a field of the form that they post. Such a field is taken out. In a
 * form that is too large to hold, the token is overwritten instead.
 */
export const removeTokenFromForm: Stage = (context, { bodies }) => {
  const { body, request, options } = context;
  const { token } = options;
  if (body === null || token === undefined) return undefined;
  const type = firstHeaderValue(request.headers, "content-type");
  if (type === undefined || !FORM_TYPE.test(type)) return undefined;

  if (isStream(body) && !(Number(firstHeaderValue(request.headers, "content-length")) <= MAX_EDITED_BYTES)) {
    context.body = body.pipe(overwriting(token));
    return undefined;
  }
  return withWholeBody(context, bodies, { maxBytes: MAX_EDITED_BYTES }, (whole) => {
    const form = whole.toString("latin1");
    const edited = withoutFields(form, type, token);
    if (edited === form) return undefined;
    context.headers = withoutHeaders(context.headers, LENGTH);
    context.body = Buffer.from(edited, "latin1");
    return undefined;
  });
};

function withoutFields(form: string, type: string, token: string): string {
  if (!/^multipart/i.test(type)) return withoutToken(form, token) ?? "";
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
