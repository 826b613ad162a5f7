import type { Fleet } from "../../mesh/presence.ts";
import type { Guard } from "../../netguard/guard.ts";
import { parseRange } from "../../netguard/ranges.ts";
import type { Explanation } from "../../proto/gateway/explanation.ts";
import type { ExplainRequest } from "../../proto/gateway/rpc.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { joinTarget } from "../http/query.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import { byTarget, type Router, toConnection, toHost } from "../pipeline/route.ts";
import { basePathOf, pathBelow } from "../policy/connection.ts";
import type { Policy } from "../policy/policy.ts";
import type { Principal } from "../policy/principal.ts";
import { endpointOf } from "../upstream/destination.ts";
import { listenerAt } from "../upstream/fleet-listeners.ts";
import { checkAddress, parseTyped, verdictOn } from "./explain-address.ts";

const ANY_ADDRESS = ["0.0.0.0/0", "::/0"].map(parseRange);

export interface ExplainDeps {
  readonly policy: Policy;
  readonly guard: Guard;
  readonly fetcher: Fetcher;
  readonly fleet: Fleet;
  publicUrl(): string | undefined;
}

/** One way in which the caller could make the request. */
interface Way {
  readonly router: Router;
  readonly target: string;
}

/** The verdict that a request would get: it takes the pipeline's own stages, and stops before a connection is made. */
export async function explain(question: ExplainRequest, deps: ExplainDeps): Promise<Explanation> {
  const principal = deps.policy.principalOfCaller(question.caller);
  let first: Explanation | undefined;
  for (const way of await waysTo(question.url, principal, deps)) {
    const explanation = await dryRun(question, way, principal, deps);
    if (explanation.verdict === "allowed" || explanation.verdict === "reported") return explanation;
    first ??= explanation;
  }
  return first as Explanation;
}

async function waysTo(url: string, { workspace, rules }: Principal, deps: ExplainDeps): Promise<Way[]> {
  if (url.startsWith("/")) return [{ router: byTarget, target: url.replace(/#.*/, "") }];
  const { origin, path, query } = parseTyped(url);
  const onGateway = await pathOnGateway(origin, path, deps);
  if (onGateway !== undefined) return [{ router: byTarget, target: joinTarget(onGateway || "/", query) }];
  // A URL below a connection that the caller has is read as a request on that connection.
  const onConnections = deps.policy.connections
    .covering(workspace, origin.origin, path)
    .filter(({ name }) => rules.has(name))
    .map(({ name, below }) => ({ router: toConnection(name), target: joinTarget(below, query) }));
  return [...onConnections, { router: toHost, target: origin.origin + joinTarget(path, query) }];
}

/** Undefined unless the URL is `publicUrl`'s, or that of a gateway's own port. */
async function pathOnGateway(origin: URL, path: string, deps: ExplainDeps): Promise<string | undefined> {
  const publicUrl = URL.parse(deps.publicUrl() ?? "");
  const base = publicUrl && { origin: publicUrl.origin, basePath: basePathOf(publicUrl) };
  const below = base ? pathBelow(base, { origin: origin.origin, pathname: path }) : undefined;
  if (below !== undefined) return below;

  const { host, port } = endpointOf(origin);
  if (!deps.fleet.all().some(({ report }) => report.proxy && listenerAt(report.proxy.url).port === port))
    return undefined;
  const verdict = await deps.guard.check({ host, port, granted: ANY_ADDRESS }).catch(() => undefined);
  return verdict?.reason === "own-listener" ? path : undefined;
}

async function dryRun(
  { method, model }: ExplainRequest,
  { router, target }: Way,
  principal: Principal,
  { fetcher, guard }: ExplainDeps,
): Promise<Explanation> {
  let allowed: Explanation | undefined;
  async function transport(context: RequestContext): Promise<void> {
    const { permit, record, options } = context;
    const checked = await checkAddress(permit.destination, guard);
    if ("code" in checked) return context.fail(checked);
    const verdict = permit.wouldRefuse ? "reported" : "allowed";
    allowed ??= {
      ...about(record),
      ...checked,
      verdict,
      rule: permit.rule,
      detail: permit.wouldRefuse ?? checked.detail,
    };
    (options.parent ?? context).abandon();
  }

  const body = model === undefined ? undefined : JSON.stringify({ model });
  const headers = body ? ["Content-Type", "application/json"] : [];
  const { record } = await fetcher.fetch(
    { method, target, headers, body },
    { principal, router, transport, isDryRun: true },
  );
  if (allowed) return allowed;
  const { code, rule, detail = "the gateway answers this itself", addresses } = record;
  return {
    ...about(record),
    ...(code ? verdictOn({ code, rule, detail, addresses }) : { verdict: "allowed", detail }),
  };
}

function about({ caller, connection, host, port }: TrafficRecord): Omit<Explanation, "verdict" | "detail"> {
  return { caller, connection, host, port };
}
