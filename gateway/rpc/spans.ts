import { PcxError } from "../../proto/failure.ts";
import type { SpansRequest, SpansResponse } from "../../proto/gateway/rpc.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import { rejectedIn, TRACES_PATH } from "../../tracing/otlp.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import { toConnection } from "../pipeline/route.ts";
import type { Policy } from "../policy/policy.ts";

const CALLER = "(tracing)";
const MAX_WAIT_MS = 10 * SECOND;
/** OTLP allows a batch to be sent again after these alone. */
const RETRIED_STATUSES = [429, 502, 503, 504];

/** Posts spans by the same path as any request: the connection's rules and credential, the guard, and the log. */
export async function postSpans(
  { workspace, connection: name, body, count }: SpansRequest,
  { policy, fetcher }: { policy: Policy; fetcher: Fetcher },
): Promise<SpansResponse> {
  if (!policy.connections.get(workspace, name))
    throw new PcxError("not_found", `tracing names the connection ${name}, which workspace ${workspace} lacks; add it`);
  const { record, reply } = await fetcher.fetch(
    { method: "POST", target: TRACES_PATH, headers: ["Content-Type", "application/json", "User-Agent", "pcx"], body },
    {
      principal: policy.internalPrincipal(workspace, CALLER, [name]),
      router: toConnection(name),
      timeout: { ms: MAX_WAIT_MS, detail: `connection ${name} took no spans within ${MAX_WAIT_MS} ms` },
      maxReplyBytes: MiB,
    },
  );

  if (!reply) throw new PcxError(record.code ?? "upstream_failed", record.detail ?? `connection ${name} gave no reply`);
  const answered = `connection ${name} answered ${reply.status} to POST ${TRACES_PATH}`;
  if (RETRIED_STATUSES.includes(reply.status)) throw new PcxError("upstream_failed", answered);
  if (reply.status >= 300) return { rejected: count, why: `${answered}; check its url and credential` };
  const rejected = Math.min(count, rejectedIn(Buffer.from(reply.body).toString()));
  return { rejected, why: `connection ${name} rejected ${rejected} of ${count} spans; the collector's log says why` };
}
