import { z } from "zod";
import { FAILURE_CODES } from "../failure.ts";
import { GRPC_STATUSES } from "./grpc.ts";

/** One request or tunnel through a gateway. */
export const TrafficRecord = z.object({
  requestId: z.string(),
  traceId: z.string().optional(),
  at: z.string().describe("When the request arrived."),
  gateway: z.string(),
  workspace: z.string(),
  caller: z.string(),
  tokenId: z.string().optional(),
  subject: z.string().optional().describe("Of the JWT or client certificate that stood for the caller."),
  client: z.string().optional().describe("The address that the request came from."),
  module: z.string().optional().describe("The module that sent it, for a tool's request."),
  sender: z.string().optional().describe("Whose rights it was held to, if not the caller's."),
  workflow: z.string().optional(),
  run: z.string().optional(),
  step: z.string().optional(),
  connection: z.string().optional(),
  intercepted: z.boolean().optional().describe("The proxy gave it a connection, or decrypted this CONNECT."),
  tunnel: z.string().optional().describe("The requestId of the intercepted CONNECT that it came in."),
  method: z.string(),
  host: z.string().optional(),
  port: z.number().optional(),
  path: z.string().optional().describe("Without the values of its query."),
  address: z.string().optional().describe("The address that was dialled, or that was refused."),
  addresses: z.array(z.string()).optional().describe("Every answer for a refused name."),
  verdict: z.enum(["allowed", "denied", "reported", "limited", "invalid"]),
  rule: z.string().optional().describe("What decided."),
  status: z.number(),
  grpcStatus: z.enum(GRPC_STATUSES).optional().describe("How a gRPC call ended."),
  code: z.enum(FAILURE_CODES).optional().describe("Set when pcx, not the upstream, ended the request."),
  detail: z.string().optional(),
  masked: z.boolean().optional().describe("The reply held the credential."),
  requestBytes: z.number(),
  replyBytes: z.number(),
  queuedMs: z.number().optional(),
  headersMs: z.number().optional().describe("From arrival to the reply's headers."),
  totalMs: z.number(),
  sample: z.number().optional().describe("The share of such requests that was logged, if not all."),
});
export type TrafficRecord = z.infer<typeof TrafficRecord>;
