import { ConfirmRules, decidingRule } from "../../access/confirm-rules.ts";
import { climbs, type PathRules, segmentsOf } from "../../access/path-rules.ts";
import { confirmRulesOn, Rights, rightsOfCaller } from "../../access/rights.ts";
import { parseRange, type Range } from "../../netguard/ranges.ts";
import type { CallerSpec } from "../../proto/config/caller.ts";
import type { Named, Owner } from "../../proto/config/documents.ts";
import type { Limits } from "../../proto/config/limits.ts";
import type { Endpoint } from "../../proto/http.ts";
import { denied, invalid } from "../http/fault.ts";
import { compileLimits, type Limit } from "../limits/limit.ts";
import { type Timeouts, timeoutsOf } from "../limits/timeouts.ts";
import { endpointOf } from "../upstream/destination.ts";
import type { Connection } from "./connection.ts";
import type { Connections } from "./connections.ts";
import { type Decision, overrule, type Permit, type Refusal } from "./decision.ts";
import { InterceptedOrigin, type Mount } from "./intercepted-origin.ts";
import { endpointOf as providerEndpointOf } from "./provider-endpoints.ts";

const MAX_REMEMBERED_CONNECTIONS = 10_000;
const MAX_QUOTED_LENGTH = 500;

/** What one sender may do on one connection. */
interface Access {
  readonly connection: Connection;
  readonly paths: PathRules;
  /** The connection's rules, and then the sender's. */
  readonly confirm: ConfirmRules | undefined;
  readonly limits: readonly Limit[];
  readonly timeouts: Timeouts;
}

function refuse(rule: string, why: string, where?: Pick<Refusal, "destination" | "connection">): Refusal {
  return { allow: false, fault: denied(rule, why), ...where };
}

function withConfirm(
  permit: Permit,
  rules: ConfirmRules,
  methods: readonly string[],
  path: string,
  approversOfKind: readonly string[] | undefined,
): Decision {
  const matching = rules.match(methods, path, approversOfKind !== undefined);
  const [one, other] = new Set(matching.flatMap(({ approvers = approversOfKind }) => approvers?.join(" or ") ?? []));
  if (other !== undefined) {
    const why = `the request can be read as one that ${one} must approve, and as one that ${other} must; send it with one method and a plain path`;
    return overrule(permit, denied("confirm", why));
  }
  return {
    ...permit,
    confirm: decidingRule(matching),
    refusesMethodInForm: methods[0] === "POST" && rules.hasPath(path),
  };
}

/** An API usually answers alike on both of the web's ports. */
function serverKey({ host, port }: Endpoint): string {
  return port === 80 || port === 443 ? host : `${host} ${port}`;
}

/** Decides what one sender may reach. It remembers what it works out, so it lasts only until the next change. */
export class SenderRules {
  readonly models: readonly string[] | undefined;
  readonly #workspace: string;
  /** As a refusal names it: `caller ci`. */
  readonly #who: string;
  /** What the configuration calls its `hosts`. */
  readonly #hostList: string;
  readonly #key: string;
  readonly #connections: Connections;
  readonly #rights: Rights;
  /** Who wrote the rights of a caller. Other senders have none, and so no reserved connection. */
  readonly #owner: Owner | undefined;
  readonly #spec: CallerSpec;
  readonly #granted: readonly Range[];
  readonly #reportsOnly: boolean;
  readonly #alwaysIntercepts: boolean;
  readonly #limits: Limits | undefined;
  readonly #perHost: Limits | undefined;
  readonly #ownLimits: readonly Limit[];
  /** Its `perHost`, which each host gets a copy of under a key of its own. */
  readonly #perHostLimits: readonly Limit[];
  readonly #hostTimeouts: Timeouts;
  readonly #accesses = new Map<string, Access>();
  readonly #intercepted = new Map<readonly Mount[], InterceptedOrigin | undefined>();
  /** By `serverKey`, its connections that have `confirm` rules. */
  #confirmed: Map<string, string> | undefined;

  constructor(
    caller: Named & CallerSpec & { readonly owner?: Owner | undefined },
    connections: Connections,
    kind = "caller",
    hostList = "hosts",
  ) {
    const { workspace, name, limits } = caller;
    this.models = caller.models;
    this.#workspace = workspace;
    this.#who = `${kind} ${name}`;
    this.#hostList = hostList;
    this.#key = `${kind}/${workspace}/${name}`;
    this.#connections = connections;
    this.#rights = new Rights(rightsOfCaller(caller));
    this.#owner = kind === "caller" ? caller.owner : undefined;
    this.#spec = caller;
    this.#granted = (caller.private ?? []).map(parseRange);
    this.#reportsOnly = caller.mode === "report";
    this.#alwaysIntercepts = caller.intercept === true;
    this.#limits = limits;
    this.#perHost = caller.perHost;
    this.#ownLimits = compileLimits(this.#key, this.#who, limits);
    this.#perHostLimits = compileLimits(`host/${this.#key}`, this.#who, caller.perHost);
    this.#hostTimeouts = timeoutsOf(limits, caller.perHost);
  }

  has(connection: string): boolean {
    return this.#pathsOn(connection) !== undefined;
  }

  /** `methods` are the request's own, then any that it asks the upstream to read it as. All must be allowed. */
  toConnection(name: string, methods: readonly string[], path: string, isMail = false): Decision {
    const access = this.#accesses.get(name) ?? this.#workOutAccess(name);
    if ("fault" in access) return access;
    const { connection, paths, limits, timeouts } = access;
    const { destination } = connection;
    if (connection.isMail !== isMail) {
      const why = isMail ? "is no mail server; name one whose url is smtp" : "is a mail server; use it with mail.send";
      return { allow: false, fault: invalid(`connection ${name} ${why}`), destination };
    }
    if (climbs(path))
      return refuse("path", "the path holds a .. step; send the path that it leads to", { destination, connection });

    const segments = segmentsOf(path);
    let rule: string | undefined;
    for (const method of methods) {
      const callersRule = paths.match(method, segments);
      const connectionsRule = connection.allow ? connection.allow.match(method, segments) : callersRule;
      if (!callersRule || !connectionsRule) {
        const list = callersRule ? `connection ${name}` : `${this.#who} for connection ${name}`;
        const asked = `${method} ${path || "/"}`.slice(0, MAX_QUOTED_LENGTH);
        const why = `${asked} matches no rule in the allow list of ${list}; add a rule there to let it pass`;
        return refuse(callersRule ? "connection's allow" : "caller's allow", why, { destination, connection });
      }
      rule ??= connectionsRule;
    }
    if (
      connection.provider &&
      !connection.allow &&
      !providerEndpointOf(methods, path, false, connection.provider.name).stateless
    ) {
      const asked = `${methods.join(" or ")} ${path}`.slice(0, MAX_QUOTED_LENGTH);
      const why = `${asked} is no model call, and may reach what other callers stored at the provider; give connection ${name} an allow list that has it and the model calls`;
      return refuse("connection's allow", why, { destination, connection });
    }
    const { models } = this;
    const permit: Permit = { allow: true, rule: rule as string, destination, connection, models, limits, timeouts };
    return access.confirm
      ? withConfirm(permit, access.confirm, methods, path, this.#connections.requestApprovers)
      : permit;
  }

  /** A request with no connection: the forward proxy, or a tool given a URL. */
  toHost(url: URL): Decision {
    const decision = this.#byHosts(url);
    // pcx cannot see into a tunnel, and the sender may have a key of its own, or the API may need none.
    const confirmed = decision.allow ? this.#confirmedAt(decision.destination) : undefined;
    if (!decision.allow || confirmed === undefined) return decision;
    const { host, port } = decision.destination;
    const why = `${host}:${port} is the address of connection ${confirmed}, where a person confirms some requests of ${this.#who}`;
    const advice = "send this on that connection, as the proxy does for a sender with intercept: true";
    return overrule(decision, denied("confirm", `${why}; ${advice}`));
  }

  #byHosts(url: URL): Decision {
    const endpoint = endpointOf(url);
    const { host, port } = endpoint;
    // The resolver would drop a second final dot, and so reach a name that `denyHosts` had not matched.
    if (host.split(".").includes("")) {
      return { allow: false, fault: invalid(`the host ${url.hostname} has an empty label; remove the extra dot`) };
    }
    // A pool of the sender's own, because some schemes (NTLM) sign in the socket and not the request.
    const poolKey = `${this.#key} ${url.origin} ${this.#rights.spec.private ?? ""}`;
    const destination = { ...endpoint, granted: this.#granted, poolKey };

    const barred = this.#rights.denyHosts.match(host, port);
    if (barred) {
      return refuse(`denyHosts: ${barred}`, `${host}:${port} matches ${barred} in the denyHosts of ${this.#who}`, {
        destination,
      });
    }
    const pattern = this.#rights.hosts.match(host, port);
    const unlisted = pattern
      ? undefined
      : `${host}:${port} is not among the ${this.#hostList} of ${this.#who}; add it there to let it pass`;
    if (unlisted && !this.#reportsOnly) return refuse("hosts", unlisted, { destination });
    return {
      allow: true,
      rule: pattern ? `hosts: ${pattern}` : "hosts",
      wouldRefuse: unlisted,
      destination,
      limits: this.#limitsToward(host),
      timeouts: this.#hostTimeouts,
    };
  }

  /** Undefined where the proxy leaves its requests as they are. */
  interceptedAt(origin: URL): InterceptedOrigin | undefined {
    const mounts = this.#connections.mountedAt(this.#workspace, origin);
    if (!mounts) return undefined;
    if (!this.#intercepted.has(mounts)) {
      // A client of an allowed host may bring its own key, and may not trust the CA.
      const staysOpaque = !this.#alwaysIntercepts && this.#byHosts(origin).allow;
      const own = staysOpaque ? [] : mounts.filter(({ name }) => this.has(name));
      if (this.#intercepted.size >= MAX_REMEMBERED_CONNECTIONS) this.#intercepted.clear();
      this.#intercepted.set(mounts, own.length > 0 ? new InterceptedOrigin(own) : undefined);
    }
    return this.#intercepted.get(mounts);
  }

  /** The CONNECT itself dials nothing and takes no place in a limit. The requests in it do. */
  toIntercepted({ origin, connections }: InterceptedOrigin): Decision {
    if (connections.every((name) => this.#connections.isDisabled(this.#workspace, name)))
      return this.toConnection(connections[0] as string, [], "");
    const destination = { ...endpointOf(origin), granted: [], poolKey: "" };
    return { allow: true, rule: "intercept", destination, limits: [], timeouts: timeoutsOf() };
  }

  #pathsOn(name: string): PathRules | undefined {
    return this.#connections.reservedFor(this.#workspace, name)
      ? this.#rights.pathsOnReserved(name, this.#owner)
      : this.#rights.pathsOn(name);
  }

  #workOutAccess(name: string): Access | Refusal {
    const paths = this.#pathsOn(name);
    if (!paths && this.#rights.pathsOn(name)) {
      const purpose = this.#connections.reservedFor(this.#workspace, name);
      const why = `connection ${name} is reserved for ${purpose}; only a caller of pcx.yaml that names it in full may use it`;
      return refuse("reserved", why);
    }
    const connection = paths && this.#connections.get(this.#workspace, name);
    // One answer for both, so that a caller cannot learn which connections exist.
    if (!paths || !connection) {
      return refuse(
        "connections",
        `${this.#who} has no connection ${name}; check the name, or add it to its connections`,
      );
    }
    if (this.#connections.isDisabled(this.#workspace, name)) {
      return refuse(
        "connection disabled",
        `connection ${name} is disabled; \`pcx connection enable ${name}\` turns it on`,
        { destination: connection.destination, connection },
      );
    }
    const access = {
      connection,
      paths,
      confirm: ConfirmRules.of(connection.document.confirm, confirmRulesOn(this.#spec, name)),
      limits: [...connection.limits, ...this.#limitsToward(connection.destination.host)],
      timeouts: timeoutsOf(connection.declaredLimits, this.#limits, this.#perHost),
    };
    if (this.#accesses.size >= MAX_REMEMBERED_CONNECTIONS) this.#accesses.clear();
    this.#accesses.set(name, access);
    return access;
  }

  #confirmedAt(endpoint: Endpoint): string | undefined {
    this.#confirmed ??= this.#findConfirmed();
    return this.#confirmed.size > 0 ? this.#confirmed.get(serverKey(endpoint)) : undefined;
  }

  #findConfirmed(): Map<string, string> {
    const { connections = [] } = this.#spec;
    const hasOwn = connections.some((right) => typeof right !== "string" && right.confirm);
    const confirmed = this.#connections
      .listed(this.#workspace)
      .filter(({ name, confirm }) => confirm?.length || (hasOwn && confirmRulesOn(this.#spec, name).length))
      .filter(({ name }) => this.has(name));
    return new Map(confirmed.map(({ name, url }) => [serverKey(endpointOf(new URL(url))), name]));
  }

  #limitsToward(host: string): readonly Limit[] {
    const [limit] = this.#perHostLimits;
    if (!limit) return this.#ownLimits;
    return [{ ...limit, key: `${limit.key}/${host}`, holder: `${limit.holder} toward ${host}` }, ...this.#ownLimits];
  }
}
