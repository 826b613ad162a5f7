/** What makes a held request the same as another, and what its approver is shown. */
import { hash } from "node:crypto";
import type { Confirm } from "../../access/confirm-rules.ts";
import type { Asking } from "../../confirm/question.ts";
import { MAX_BODY_BYTES } from "../../confirm/question-store.ts";
import { idempotencyHeadersOf } from "../../proto/config/idempotency.ts";
import { PcxError } from "../../proto/failure.ts";
import { KiB } from "../../proto/units.ts";
import { comparableName, headerValue, pairsOf } from "../http/headers.ts";
import { joinTarget, nameOfPair } from "../http/query.ts";
import { codingsOf } from "../masking/codings.ts";
import { MASK, Masker } from "../masking/masker.ts";
import type { Connection } from "../policy/connection.ts";
import { loggedPath } from "../telemetry/records.ts";
import type { RequestContext } from "./context.ts";
import { mayBeForm } from "./form-method.ts";

const MAX_SUMMARY_PATH_LENGTH = 300;
const HIDDEN = "(hidden)";

/**
 * Clients change these from one attempt to the next, and none changes what is asked for. Every other header counts and
 * is shown, since an API can give any of them a meaning.
 */
const OF_THE_ATTEMPT = new RegExp(
  `^(${[
    "content-length|date|via|user-agent|(grpc-)?accept-encoding|sec-websocket-key|mcp-session-id",
    "(x-)?idempotency-key|(paypal-|(x-)?(ms-)?(client-)?)request-id|x-correlation-id",
    "traceparent|tracestate|baggage|b3|x-b3-.*|x-datadog-.*|sentry-trace|uber-trace-id|newrelic",
    "x-amzn-trace-id|x-cloud-trace-context|grpc-trace-bin|grpc-timeout|grpc-previous-rpc-attempts",
    "x-amz-date|x-amz-user-agent|x-amz-security-token|amz-sdk-invocation-id|amz-sdk-request",
    "x-stripe-client-telemetry|x-stripe-client-user-agent|x-stainless-.*|x-goog-api-client",
  ].join("|")})$`,
);
/** A caller's own credentials. They count, and only their names are shown. */
const SECRET_HEADER =
  /(^|-)(cookie|authorization|secret|password|(api|customer)-?key|(access|auth|private|session)-token)$/;
const SECRET_PARAMETER = /^((access|private)_token|api_?key|client_secret|password)$/;
const MULTIPART = /^multipart\/form-data; *boundary=("?)([\w-]{1,70})\1$/i;

type Pair = [name: string, value: string];

/** Call once the request's headers are filtered. */
export function askingOf(context: RequestContext, confirm: Confirm, body: Buffer, isStep: boolean): Asking {
  const { request, route, principal, options } = context;
  const { workspace, caller, tokenId, sender, run, step } = principal;
  const connection = context.permit.connection as Connection;
  const { name, document, basePath, ownPath, destination } = connection;
  const headers = route.kind === "mail" ? [] : headersThatCount(context, connection);
  const urlWith = (query: string | undefined): string =>
    route.kind === "mail"
      ? document.url
      : destination.origin + joinTarget(route.path === "" ? ownPath : basePath + route.path, query);

  const maskers = [connection.masker, Masker.of(options.token === undefined ? [] : [options.token])];
  const mask = (text: string): string => maskers.reduce((masked, each) => each?.maskText(masked) ?? masked, text);
  const path = mask(loggedPath(route.path, route.query)).slice(0, MAX_SUMMARY_PATH_LENGTH);
  // The sealed secret holds the connection's key and fixed headers, which say whose account is acted on.
  const place = [name, document.secret, request.method, urlWith(route.query)];
  return {
    ...{ workspace, tokenId, isStep, approvers: confirm.approvers },
    kind: "request",
    subject: sender?.replace(/^\w+ /, "") ?? caller,
    summary: `${route.kind === "mail" ? "a mail" : `${request.method} ${path}`} on the connection ${name}`,
    identity: hash("sha256", JSON.stringify([place, withoutBoundary(headers, body.toString("latin1"))])),
    content: {
      ...{ caller, sender, run, step, rule: confirm.rule, connection: name, method: request.method },
      url: mask(urlWith(route.query?.split("&").map(withSecretHidden).join("&"))),
      headers: headers.map(([header, value]) => [
        header,
        SECRET_HEADER.test(comparableName(header)) ? HIDDEN : mask(value),
      ]),
      body: masked(decoded(body, context), maskers),
    },
  };
}

function headersThatCount({ headers, request }: RequestContext, { ownHeaders, document }: Connection): Pair[] {
  const ofRetries = idempotencyHeadersOf(document).map(comparableName);
  const counts = (name: string): boolean =>
    !OF_THE_ATTEMPT.test(name) && !ofRetries.includes(name) && !ownHeaders.has(name);
  const pairs = pairsOf(headers).flatMap(([name, value]): Pair[] =>
    counts(comparableName(name)) ? [[name.toLowerCase(), value]] : [],
  );
  if (request.wantsWebSocket) pairs.push(["upgrade", "websocket"]);
  // The sort is stable, so repeats of one header keep their order.
  return pairs.sort(([one], [other]) => Number(one > other) - Number(one < other));
}

/** Clients choose a new boundary each time that they write a form. */
function withoutBoundary(headers: readonly Pair[], body: string): unknown {
  const boundary = MULTIPART.exec(headerValue(headers.flat(), "content-type") ?? "")?.[2];
  if (boundary === undefined) return [headers, body];
  const parts = `\r\n${body}`.split(new RegExp(`\r\n--${boundary}(?=\r\n|--(?:\r\n)?$)`));
  // Some servers would also split at a boundary elsewhere, and so read two such forms differently.
  if (parts.some((part) => part.includes(`--${boundary}`))) return [headers, body];
  return [headers.filter(([name]) => name !== "content-type"), parts];
}

function withSecretHidden(pair: string): string {
  // Some servers begin a new pair at a `;`.
  return SECRET_PARAMETER.test(nameOfPair(pair)) ? pair.replace(/=[^;]*/, `=${HIDDEN}`) : pair;
}

/** A coding that the gateway does not know is left as it is, and the approver sees its name among the headers. */
function decoded(body: Buffer, { request }: RequestContext): Buffer {
  const coding = headerValue(request.headers, "content-encoding");
  if (body.length === 0 || !coding || coding === "identity") return body;
  const why = "a person must read this request before it is sent, and its body";
  // A server that ignores the coding would find fields among the bytes that decoding skips.
  if (mayBeForm(request))
    throw new PcxError("invalid", `${why} is compressed, and is a form or has no Content-Type; send it uncompressed`);
  try {
    return codingsOf(coding).reduce((bytes, { whole }) => whole(bytes, { maxOutputLength: MAX_BODY_BYTES }), body);
  } catch (error) {
    throw error instanceof RangeError
      ? new PcxError("too_large", `${why} is over ${MAX_BODY_BYTES / KiB} KB when decoded; send less`)
      : new PcxError("invalid", `${why} does not decode; correct its Content-Encoding`);
  }
}

function masked(body: Buffer, maskers: readonly (Masker | undefined)[]): Buffer {
  const copy = Buffer.from(body);
  for (const [start, end] of maskers.flatMap((masker) => masker?.find(body) ?? [])) copy.fill(MASK, start, end);
  return copy;
}
