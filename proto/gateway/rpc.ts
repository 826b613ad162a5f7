import type { CallerSpec } from "../config/caller.ts";
import type { Named } from "../config/documents.ts";
import type { IssuerKeysRequest } from "../config/issuers.ts";
import type { LoginRequest } from "../config/login.ts";
import type { ProviderRequest } from "../config/oidc.ts";
import type { HeaderPairs } from "../module/http-port.ts";
import type { ConnectionTestOptions } from "./connection-test.ts";
import type { DownloadRequest, RegistryRequest } from "./download.ts";
import type { ExplainQuery } from "./explanation.ts";
import type { NoticeRequest } from "./notice.ts";

/** The answer is an `Explanation`. */
export interface ExplainRequest extends Omit<ExplainQuery, "caller"> {
  readonly caller: Named & CallerSpec;
}

/** The answer is a `ConnectionTest`. */
export interface ConnectionTestRequest extends ConnectionTestOptions {
  readonly workspace: string;
  readonly connection: string;
  /** Who asks, for the log. */
  readonly caller: string;
}

/** Has a gateway post `count` spans, already encoded as `body`, to a collector's connection. */
export interface SpansRequest {
  readonly op: "spans";
  readonly workspace: string;
  readonly connection: string;
  readonly body: string;
  readonly count: number;
}

export interface SpansResponse {
  readonly rejected: number;
  readonly why: string;
}

/** A request of pcx's own on a connection. The answer is the head of an `HttpOutcome`, framed with the reply's body. */
export interface FetchRequest {
  readonly op: "fetch";
  readonly workspace: string;
  readonly connection: string;
  /** The part of pcx that asks. The log names it as the caller, in brackets. */
  readonly purpose: string;
  readonly method: string;
  /** A path and query below the connection's URL. */
  readonly target: string;
  readonly headers?: HeaderPairs;
  readonly body?: string | Uint8Array;
  readonly timeoutMs: number;
}

/** What a host asks of a gateway over the mesh, besides tool calls. */
export type GatewayRequest =
  | ({ readonly op: "explain" } & ExplainRequest)
  | ({ readonly op: "test" } & ConnectionTestRequest)
  | SpansRequest
  | FetchRequest
  | LoginRequest
  | NoticeRequest
  | ProviderRequest
  | IssuerKeysRequest
  | RegistryRequest
  | DownloadRequest;

/** A tool call starts with `{`. */
const REQUEST_PREFIX = "?";
const NEWLINE = 0x0a;

/** One line of JSON. A body of bytes follows it as it is. */
export function encodeGatewayRequest(request: GatewayRequest): Buffer {
  if (request.op !== "fetch" || !(request.body instanceof Uint8Array))
    return Buffer.from(REQUEST_PREFIX + JSON.stringify(request));
  const { body, ...head } = request;
  return Buffer.concat([Buffer.from(`${REQUEST_PREFIX}${JSON.stringify(head)}\n`), body]);
}

export function decodeGatewayRequest(body: Uint8Array): GatewayRequest | undefined {
  if (body[0] !== REQUEST_PREFIX.charCodeAt(0)) return undefined;
  const end = body.indexOf(NEWLINE);
  const head = JSON.parse(Buffer.from(body.subarray(1, end < 0 ? undefined : end)).toString());
  return end < 0 ? head : { ...head, body: body.subarray(end + 1) };
}
