import { createGuard, type DnsOptions, type Guard } from "../../netguard/guard.ts";
import type { Explanation } from "../../proto/explanation.ts";
import type { ExplainRequest } from "../../proto/gateway-request.ts";
import { type Fault, faultOf } from "../http/fault.ts";
import { splitTarget } from "../http/query.ts";
import { parseAbsoluteTarget, routeToConnection } from "../http/target.ts";
import { methodsOf } from "../pipeline/headers.ts";
import type { Decision } from "../policy/decision.ts";
import type { Policy } from "../policy/policy.ts";
import { Sender } from "../policy/sender.ts";
import { type Destination, endpointOf } from "../upstream/destination.ts";

/** The verdict that a request would get, from the same rules and the same guard, with no connection made. */
export async function explain(request: ExplainRequest, policy: Policy, guard: Guard): Promise<Explanation> {
  const { caller } = request;
  const { decision, connection } = decide(request, new Sender(caller, policy.connections), policy);
  const about = { caller: caller.name, connection, host: decision.destination?.host, port: decision.destination?.port };
  const bar = policy.barToCaller(caller);
  if (bar) return { ...about, ...refusal(bar) };
  if (!decision.allow) return { ...about, ...refusal(decision.fault) };
  const guarded = await explainAddress(decision.destination, guard);
  if (guarded.verdict !== "allowed") return { ...about, ...guarded };
  const verdict = decision.wouldRefuse ? "reported" : "allowed";
  return { ...about, ...guarded, verdict, rule: decision.rule, detail: decision.wouldRefuse ?? guarded.detail };
}

/** What the guard alone says of a URL, for a sender with no `private` ranges. */
export function explainUrl(url: string, dns: DnsOptions | undefined): Promise<Explanation> {
  const guard = createGuard({ dns });
  return explainAddress({ ...endpointOf(targetOf(url).origin), granted: [] }, guard).finally(guard.close);
}

function targetOf(url: string): ReturnType<typeof parseAbsoluteTarget> {
  return parseAbsoluteTarget((url.includes("://") ? url : `https://${url}`).replace(/#.*/, ""));
}

function decide(
  { url, method, caller }: ExplainRequest,
  sender: Sender,
  policy: Policy,
): { decision: Decision; connection?: string } {
  const onConnection = (name: string, path: string, query: string | undefined): ReturnType<typeof decide> => ({
    decision: sender.toConnection(name, methodsOf(method, [], query), path),
    connection: name,
  });
  if (url.startsWith("/")) {
    const [fullPath, query] = splitTarget(url);
    const { name, path } = routeToConnection(fullPath, undefined);
    return onConnection(name, path, query);
  }
  // A URL below a connection that the caller has is read as a request on that connection.
  const { origin, path, query } = targetOf(url);
  const onConnections = policy.connections
    .covering(caller.workspace, origin.origin, path)
    .filter(({ name }) => sender.has(name))
    .map(({ name, below }) => onConnection(name, below, query));
  const ways = [...onConnections, { decision: sender.toHost(origin) }];
  return ways.find(({ decision }) => decision.allow) ?? (ways[0] as ReturnType<typeof decide>);
}

async function explainAddress(
  { host, port, granted }: Pick<Destination, "host" | "port" | "granted">,
  guard: Guard,
): Promise<Explanation> {
  try {
    const verdict = await guard.check({ host, port, granted });
    const found = { host, port, addresses: [...verdict.addresses], rule: `address: ${verdict.reason}` };
    if (!verdict.allow) return { verdict: "denied", ...found, code: "denied", detail: verdict.detail };
    const why = verdict.reason === "public" ? "public" : "within the private ranges given for it";
    return {
      verdict: "allowed",
      ...found,
      detail: `${host} resolves to ${verdict.addresses.join(", ")}, which is ${why}`,
    };
  } catch (error) {
    return { host, port, ...refusal(faultOf(error, host)) };
  }
}

function refusal({ code, rule, detail }: Fault): Explanation {
  return { verdict: code === "denied" ? "denied" : "failed", rule, code, detail };
}
