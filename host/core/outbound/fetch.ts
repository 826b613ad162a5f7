import { decodeFramed } from "../../../mesh/format.ts";
import type { Requests } from "../../../mesh/mesh.ts";
import { noReply } from "../../../proto/gateway/no-reply.ts";
import { encodeGatewayRequest, type FetchRequest } from "../../../proto/gateway/rpc.ts";
import type { HttpOutcome } from "../../../proto/module/http-port.ts";
import { SECOND } from "../../../proto/units.ts";

/** So that the gateway's own timeout, which says more, comes first. */
const GRACE_MS = 2 * SECOND;

export type Reply = NonNullable<HttpOutcome["reply"]>;

/** A host never dials, so a gateway sends this for it. Rejects unless there is a reply, of whatever status. */
export function fetchViaGateway(requests: Requests, request: Omit<FetchRequest, "op">): Promise<Reply> {
  const question = encodeGatewayRequest({ op: "fetch", ...request });
  // With no `await`, which would keep the request's body for as long as the reply takes.
  return requests.send({ tier: "gateway" }, question, { timeoutMs: request.timeoutMs + GRACE_MS }).then(replyIn);
}

function replyIn(answer: Uint8Array): Reply {
  const [{ record, head }, body] = decodeFramed<{ record: HttpOutcome["record"]; head?: Omit<Reply, "body"> }>(answer);
  if (head) return { ...head, body };
  throw noReply(record);
}
