/** The routes of the forward proxy. A request to the origin of one of the sender's connections is intercepted. */
import { denied, type Fault, invalid } from "../http/fault.ts";
import { headerValue } from "../http/headers.ts";
import { splitTarget } from "../http/query.ts";
import type { InboundRequest } from "../http/request.ts";
import { parseAbsoluteTarget, parseAuthority, parseOrigin } from "../http/target.ts";
import type { SenderRules } from "../policy/sender.ts";
import { originKey } from "../upstream/destination.ts";
import type { Route } from "./route.ts";

const MAX_QUOTED_NAMES = 5;
const NESTED = invalid("a CONNECT inside an intercepted tunnel is not served; open a second tunnel from the proxy");

type AbsoluteTarget = ReturnType<typeof parseAbsoluteTarget>;

/** `chosen` is the connection that the client has named, which settles a tie. */
export function byOrigin(request: InboundRequest, rules: SenderRules, chosen: string | undefined): Route {
  const { method, target, tunnel, headers } = request;
  if (!tunnel) {
    return method === "CONNECT"
      ? routeConnect(target, rules)
      : routeRequest(parseAbsoluteTarget(target), rules, chosen);
  }
  const { origin } = tunnel;
  if (method === "CONNECT") return { kind: "refused", origin, path: "", query: undefined, fault: NESTED };

  const [path, query] = splitTarget(target);
  const asked = target[0] === "/" ? { origin, path, query } : parseAbsoluteTarget(target);
  const host = headerValue(headers, "host") ?? origin.host;
  const namesItsOrigin = host === origin.host || isSameOrigin(parseOrigin(origin.protocol.slice(0, -1), host), origin);
  if (namesItsOrigin && isSameOrigin(asked.origin, origin)) return routeRequest(asked, rules, chosen);
  const why = `the request's Host or URL names another origin than its tunnel's, ${origin.origin}; open a tunnel for each`;
  return { kind: "refused", ...asked, origin, fault: { ...denied("intercept", why), status: 421 } };
}

/** Some clients, such as Node's `fetch`, tunnel plain HTTP too. */
function routeConnect(target: string, rules: SenderRules): Route {
  const origin = parseAuthority(target);
  const intercepted = rules.interceptedAt(new URL(`https://${target}`)) ?? rules.interceptedAt(origin);
  return intercepted
    ? { kind: "intercept", path: "", query: undefined, intercepted }
    : { kind: "tunnel", path: "", query: undefined, origin };
}

function routeRequest(asked: AbsoluteTarget, rules: SenderRules, chosen: string | undefined): Route {
  const { origin, path, query } = asked;
  const intercepted = rules.interceptedAt(origin);
  if (!intercepted) return { kind: "host", ...asked };

  const match = intercepted.match(path);
  if (!match) {
    if (rules.toHost(origin).allow) return { kind: "host", ...asked };
    return { kind: "refused", ...asked, fault: belowNone(origin, intercepted.connections) };
  }
  const { names, below } = match;
  const [first] = names;
  const connection = names.size === 1 ? first : chosen;
  if (connection !== undefined && names.has(connection))
    return { kind: "connection", path: below, query, connection, prefix: "", isIntercepted: true };
  return { kind: "refused", ...asked, fault: tie([...names]) };
}

function isSameOrigin(one: URL | null, other: URL): boolean {
  return one === other || (one !== null && originKey(one) === originKey(other));
}

export function quoteNames(names: readonly string[]): string {
  return names.slice(0, MAX_QUOTED_NAMES).join(", ") + (names.length > MAX_QUOTED_NAMES ? ", …" : "");
}

function belowNone({ host }: URL, connections: readonly string[]): Fault {
  const advice = `correct the path, or add ${host} to the sender's hosts to let it pass with no key`;
  return denied(
    "hosts",
    `the path is below the url of no connection on ${host} (${quoteNames(connections)}); ${advice}`,
  );
}

function tie(names: readonly string[]): Fault {
  const advice = `name one as the proxy's user, as in http://${names[0]}:TOKEN@HOST:PORT`;
  return denied("connection tie", `the connections ${quoteNames(names)} have the same url; ${advice}`);
}
