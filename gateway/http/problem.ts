import { STATUS_CODES } from "node:http";
import { PROBLEM_TYPE, problemOf } from "../../proto/http.ts";
import { awsError, signedService } from "./aws-error.ts";
import { type Fault, statusOfFault } from "./fault.ts";
import { grpcTrailersOf } from "./grpc.ts";
import { type ModelClient, modelClientAt, modelError } from "./model-error.ts";
import type { ReplyHead } from "./reply.ts";
import type { InboundRequest } from "./request.ts";

/** RFC 9209's names. */
const PROXY_ERROR_BY_CODE: Partial<Record<Fault["code"], string>> = {
  invalid: "http_request_error",
  too_large: "http_request_error",
  unauthenticated: "http_request_denied",
  denied: "http_request_denied",
  approval_required: "http_request_denied",
  rate_limited: "http_request_error",
  overloaded: "connection_limit_reached",
  unavailable: "destination_unavailable",
  dns_failed: "dns_error",
  connect_failed: "connection_refused",
  tls_failed: "tls_protocol_error",
  upstream_failed: "http_response_incomplete",
  timeout: "http_response_timeout",
};

interface ProblemReply {
  readonly head: ReplyHead;
  readonly body: Buffer;
}

/** In an overload the same fault is given thousands of times a second, and only its request's id differs. */
let last: (ProblemReply & { readonly fault: Fault; readonly id: string; readonly idAt: number }) | undefined;

/** One of pcx's own errors, as the reply to a request. Its head may be shared, so it must not be changed. */
export function problemReply(fault: Fault, request: Pick<InboundRequest, "id" | "headers" | "target">): ProblemReply {
  const { id, headers } = request;
  const client = modelClientAt(request.target);
  const service = fault.awsService ?? (client === "bedrock" ? client : signedService(headers));
  if (service !== undefined || client) return compose(fault, request, service, client);
  if (last?.fault !== fault || last.id.length !== id.length) {
    const reply = compose(fault, request, undefined);
    last = { ...reply, fault, id, idAt: reply.body.indexOf(id) };
    return reply;
  }
  const body = Buffer.from(last.body);
  body.write(id, last.idAt);
  return { head: last.head, body };
}

/** The same, for a gRPC client. It reads no body of an error, so this head is the whole reply. */
export function grpcProblemHead(fault: Fault): ReplyHead {
  const headers = ["Content-Type", "application/grpc", "Proxy-Status", proxyStatusOf(fault), ...grpcTrailersOf(fault)];
  return { status: 200, statusText: "OK", headers, length: "0", hasBody: true };
}

function proxyStatusOf({ addresses, code }: Fault): string {
  const error = addresses ? "destination_ip_prohibited" : PROXY_ERROR_BY_CODE[code];
  return `pcx; error=${error ?? "proxy_internal_error"}`;
}

function compose(
  fault: Fault,
  request: Pick<InboundRequest, "id" | "headers">,
  service: string | undefined,
  client?: ModelClient,
): ProblemReply {
  const status = statusOfFault(fault);
  // Stripe's SDK takes any reply that has no `error` for a success, whatever its status.
  const error = { code: fault.code, message: fault.detail, approval: fault.approval };
  const fields = client ? modelError(client, status, error, request.id) : { error };
  const problem = Object.assign(problemOf(fault, request.id, status), fields);
  const aws = service === undefined ? undefined : awsError(problem, service, request.headers);
  const body = Buffer.from(aws?.body ?? `${JSON.stringify(problem)}\n`);

  const headers = aws?.headers ?? ["Content-Type", PROBLEM_TYPE];
  headers.push("Proxy-Status", proxyStatusOf(fault));
  if (status === 429 || status === 503) headers.push("Retry-After", String(fault.retryAfterSeconds ?? 1));
  if (fault.isFinal) headers.push("x-should-retry", "false");
  // git, and many proxy clients, send their token only after a challenge.
  if (status === 401) headers.push("WWW-Authenticate", 'Basic realm="pcx"');
  if (status === 407) headers.push("Proxy-Authenticate", 'Basic realm="pcx"');
  const statusText = STATUS_CODES[status] ?? "";
  return { head: { status, statusText, headers, length: String(body.length), hasBody: true }, body };
}
