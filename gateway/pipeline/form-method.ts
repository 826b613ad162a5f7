import { Transform } from "node:stream";
import { denied } from "../http/fault.ts";
import { headerValue } from "../http/headers.ts";
import { type InboundRequest, isStream } from "../http/request.ts";
import type { Stage } from "./stage.ts";

/** Rack also reads a body with no type as a form. */
const FORM_TYPE = /urlencoded|multipart|^\s*$/i;
const PADDING = /\s|\+|%20/g;
/** `_method` as a field's name, in a multipart form or with any letter percent-encoded. PHP reads a dot as `_`. */
const METHOD_FIELD =
  /;name="?[_.]method\b|[&;](?:[_.]|%5f|%2e)(?:m|%[46]d)(?:e|%[46]5)(?:t|%[57]4)(?:h|%[46]8)(?:o|%[46]f)(?:d|%[46]4)=/i;
const LONGEST_MATCH = 32;

const METHOD_IN_FORM = denied(
  "confirm",
  "the form has a _method field, by which it could pass for a request that a person must confirm; send it with its real method",
);

export function mayBeForm({ headers }: InboundRequest): boolean {
  return FORM_TYPE.test(headerValue(headers, "content-type") ?? "");
}

/** Rails and others take a POST's method from its form. That comes too late to hold the request, so it is refused. */
export const refuseMethodInForm: Stage = (context) => {
  const { body, permit, request } = context;
  if (!permit.refusesMethodInForm || body === null || !mayBeForm(request)) return undefined;

  let tail = "&";
  function namesMethod(chunk: Buffer): boolean {
    const text = (tail + chunk.toString("latin1")).replace(PADDING, "");
    tail = text.slice(-LONGEST_MATCH);
    return METHOD_FIELD.test(text);
  }
  if (!isStream(body)) return namesMethod(body) ? METHOD_IN_FORM : undefined;
  // The upstream gets no whole request, and never the field.
  const watcher = new Transform({
    transform: (chunk: Buffer, _, done) => (namesMethod(chunk) ? context.fail(METHOD_IN_FORM) : done(null, chunk)),
  });
  context.body = body.pipe(watcher.on("error", () => {}));
  return undefined;
};
