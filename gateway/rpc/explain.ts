import type { Confirm } from "../../access/confirm-rules.ts";
import type { Fleet } from "../../mesh/presence.ts";
import type { Guard } from "../../netguard/guard.ts";
import { parseRange } from "../../netguard/ranges.ts";
import type { Explanation } from "../../proto/gateway/explanation.ts";
import type { ExplainRequest } from "../../proto/gateway/rpc.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { joinTarget } from "../http/query.ts";
import type { RequestContext } from "../pipeline/context.ts";
import { type Fetcher, inbound } from "../pipeline/fetch.ts";
import { byOrigin, quoteNames } from "../pipeline/proxy-route.ts";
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

type ByProxy = Pick<Explanation, "intercepted" | "proxy">;

/** One way in which the caller could make the request. */
interface Way {
  readonly router: Router;
  readonly target: string;
}

/** The verdict that a request would get: it takes the pipeline's own stages, and stops before a connection is made. */
export async function explain(question: ExplainRequest, deps: ExplainDeps): Promise<Explanation> {
  const principal = deps.policy.principalOfCaller(question.caller);
  let first: Explanation | undefined;
  const { ways, byProxy } = await waysTo(question.url, principal, deps);
  for (const way of ways) {
    const explanation = { ...(await dryRun(question, way, principal, deps)), ...byProxy };
    if (explanation.verdict !== "denied" && explanation.verdict !== "failed") return explanation;
    first ??= explanation;
  }
  return first as Explanation;
}

async function waysTo(
  url: string,
  principal: Principal,
  deps: ExplainDeps,
): Promise<{ ways: Way[]; byProxy?: ByProxy }> {
  const { workspace, rules } = principal;
  if (url.startsWith("/")) return { ways: [{ router: byTarget, target: url.replace(/#.*/, "") }] };
  const { origin, path, query } = parseTyped(url);
  const onGateway = await pathOnGateway(origin, path, deps);
  if (onGateway !== undefined) return { ways: [{ router: byTarget, target: joinTarget(onGateway || "/", query) }] };
  // A URL below a connection that the caller has is read as a request on that connection.
  const covering = deps.policy.connections
    .covering(workspace, origin.origin, path)
    .filter(({ name }) => rules.has(name));
  const onConnections = covering.map(({ name, below }) => ({
    router: toConnection(name),
    target: joinTarget(below, query),
  }));
  const target = origin.origin + joinTarget(path, query);
  const ways = [...onConnections, { router: toHost, target }];
  if (!rules.interceptedAt(origin)) {
    const names = covering.map(({ name }) => name);
    return { ways, byProxy: { intercepted: false, proxy: whyNotIntercepted(names, origin, principal, deps) } };
  }

  const router: Router = (request) => byOrigin(request, rules, undefined);
  const route = router(inbound({ method: "GET", target }));
  if (route.kind === "connection")
    return {
      ways: [{ router, target }],
      byProxy: { intercepted: true, proxy: `intercepted, on connection ${route.connection}` },
    };
  const outcome =
    route.kind === "refused" ? route.fault.detail : "passed on with no key, since the path is below no connection";
  return { ways, byProxy: { intercepted: true, proxy: `intercepted, and ${outcome}` } };
}

function whyNotIntercepted(
  names: string[],
  origin: URL,
  { workspace }: Principal,
  { policy }: ExplainDeps,
): string | undefined {
  if (names.length === 0) return undefined;
  const isOffered = policy.connections.mountedAt(workspace, origin)?.some(({ name }) => names.includes(name));
  return isOffered
    ? "not intercepted, so no key is added: the caller's hosts allow this host. Give the caller intercept: true to change that"
    : `not intercepted, so no key is added: ${quoteNames(names)} has intercept: false`;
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
      ...(permit.confirm && verdictOnHeld(permit.confirm)),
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

function verdictOnHeld({ rule, approvers }: Confirm): Pick<Explanation, "verdict" | "rule" | "detail"> {
  const detail = `it is sent only once ${approvers?.join(" or ") ?? "a person"} has approved it`;
  return { verdict: "held", rule: `confirm: ${rule}`, detail };
}

function about({ caller, connection, host, port }: TrafficRecord): Omit<Explanation, "verdict" | "detail"> {
  return { caller, connection, host, port };
}
