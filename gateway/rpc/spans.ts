import { PcxError } from "../../proto/failure.ts";
import { noReply } from "../../proto/gateway/no-reply.ts";
import type { SpansRequest, SpansResponse } from "../../proto/gateway/rpc.ts";
import { SECOND } from "../../proto/units.ts";
import { rejectedIn, TRACES_PATH } from "../../tracing/otlp.ts";
import { type ConnectionFetchDeps, fetchOnConnection } from "./connection-fetch.ts";

const MAX_WAIT_MS = 10 * SECOND;
/** OTLP allows a batch to be sent again after these alone. */
const RETRIED_STATUSES = [429, 502, 503, 504];

export async function postSpans(
  { workspace, connection: name, body, count }: SpansRequest,
  deps: ConnectionFetchDeps,
): Promise<SpansResponse> {
  const post = { method: "POST", target: TRACES_PATH, headers: [["Content-Type", "application/json"]], body } as const;
  const { record, reply } = await fetchOnConnection(
    { workspace, connection: name, purpose: "tracing", timeoutMs: MAX_WAIT_MS, ...post },
    deps,
  );

  if (!reply) throw noReply(record);
  const answered = `connection ${name} answered ${reply.status} to POST ${TRACES_PATH}`;
  if (RETRIED_STATUSES.includes(reply.status)) throw new PcxError("upstream_failed", answered);
  if (reply.status >= 300) return { rejected: count, why: `${answered}; check its url and credential` };
  const rejected = Math.min(count, rejectedIn(Buffer.from(reply.body).toString()));
  return { rejected, why: `connection ${name} rejected ${rejected} of ${count} spans; the collector's log says why` };
}
