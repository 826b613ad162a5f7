import { PcxError } from "../../proto/failure.ts";
import type { SpansAnswer, SpansQuestion } from "../../proto/gateway-request.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import { rejectedIn, TRACES_PATH } from "../../tracing/otlp.ts";
import { newRequestId } from "../http/request-id.ts";
import { CollectedReply } from "../pipeline/collected-reply.ts";
import { upstreamHeaders, upstreamTarget } from "../pipeline/headers.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import type { Policy } from "../policy/policy.ts";
import { Sender } from "../policy/sender.ts";

const CALLER = "(tracing)";
const MAX_WAIT_MS = 10 * SECOND;
/** OTLP allows a batch to be sent again after these alone. */
const RETRIED_STATUSES = [429, 502, 503, 504];

/** Posts spans by the same path as any request: the connection's rules and credential, the guard, and the log. */
export async function postSpans(
  { policy, outbound, exchanges }: { policy: Policy; outbound: Outbound; exchanges: Exchanges },
  { workspace, connection: name, body, count }: SpansQuestion,
): Promise<SpansAnswer> {
  if (!policy.connections.get(workspace, name))
    throw new PcxError("not_found", `tracing names the connection ${name}, which workspace ${workspace} lacks; add it`);
  const sender = new Sender({ workspace, name: CALLER, connections: [name] }, policy.connections);
  const decision = sender.toConnection(name, ["POST"], TRACES_PATH);
  const collected = new CollectedReply(MiB);
  const exchange = exchanges.begin({ requestId: newRequestId(), workspace, caller: CALLER, method: "POST" }, collected);
  collected.exchange = exchange;
  Object.assign(exchange.record, { connection: name, path: TRACES_PATH });
  const late = { code: "timeout", detail: `connection ${name} took no spans within ${MAX_WAIT_MS} ms` } as const;
  const timer = setTimeout(() => exchange.fail(late), MAX_WAIT_MS);
  outbound.admit(exchange, decision, (permit) => {
    const connection = permit.connection as NonNullable<typeof permit.connection>;
    outbound.send(exchange, permit, {
      method: "POST",
      path: upstreamTarget(connection, TRACES_PATH, undefined),
      headers: upstreamHeaders(["Content-Type", "application/json", "User-Agent", "pcx"], undefined, connection),
      body: Buffer.from(body),
    });
  });
  const { record, reply } = await collected.outcome;
  clearTimeout(timer);

  if (!reply) throw new PcxError(record.code ?? "upstream_failed", record.detail ?? `connection ${name} gave no reply`);
  const answered = `connection ${name} answered ${reply.status} to POST ${TRACES_PATH}`;
  if (RETRIED_STATUSES.includes(reply.status)) throw new PcxError("upstream_failed", answered);
  if (reply.status >= 300) return { rejected: count, why: `${answered}; check its url and credential` };
  const rejected = Math.min(count, rejectedIn(Buffer.from(reply.body).toString()));
  return { rejected, why: `connection ${name} rejected ${rejected} of ${count} spans; the collector's log says why` };
}
