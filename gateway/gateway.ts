import { join } from "node:path";
import type { Logger } from "pino";
import type { Registry } from "prom-client";
import { DenyFile } from "../access/deny-file.ts";
import type { Keyring } from "../access/keyring.ts";
import { encodeJson } from "../mesh/format.ts";
import type { Mesh, Stop } from "../mesh/mesh.ts";
import type { Outbox } from "../mesh/outbox.ts";
import { waitAtMost } from "../mesh/pacing.ts";
import type { Fleet } from "../mesh/presence.ts";
import { staleness } from "../mesh/replica/staleness.ts";
import type { Replica } from "../mesh/replica.ts";
import { createGuard, type Guard } from "../netguard/guard.ts";
import { Documents } from "../proto/documents.ts";
import { decodeQuestion } from "../proto/gateway-request.ts";
import type { Endpoint } from "../proto/http.ts";
import type { Settings, TlsIdentity } from "../proto/settings.ts";
import { toAbortSignal } from "../proto/signal.ts";
import { parseDuration, SECOND } from "../proto/units.ts";
import type { Courier, Tracer } from "../tracing/tracer.ts";
import { Credentials } from "./credentials/token-sources.ts";
import { TokenStore } from "./credentials/token-store.ts";
import type { Fault } from "./http/fault.ts";
import { Breakers } from "./limits/breakers.ts";
import { fleetSizeIn } from "./limits/fleet-size.ts";
import { LimiterRegistry } from "./limits/registry.ts";
import { Shares } from "./limits/shares.ts";
import { Listener } from "./listener/listener.ts";
import { ModelsDoor } from "./models/door.ts";
import { Exchanges } from "./pipeline/open-requests.ts";
import { Outbound } from "./pipeline/pipeline.ts";
import { Policy } from "./policy/policy.ts";
import { ProxyHandler } from "./proxy/proxy.ts";
import { explain } from "./rpc/explain.ts";
import { postSpans } from "./rpc/spans.ts";
import { ToolTraffic } from "./rpc/tool-traffic.ts";
import { type GatewayModules, toolHandler } from "./rpc/tools.ts";
import { ActivityMeter } from "./telemetry/activity.ts";
import { GatewayMetrics } from "./telemetry/metrics.ts";
import { Troubles } from "./telemetry/warnings.ts";
import { forbidFleet, listenerAt } from "./upstream/fleet-listeners.ts";

const STOPPING: Fault = { code: "unavailable", detail: "this gateway is stopping; send the request again" };

export interface GatewayParts {
  readonly name: string;
  /** For this gateway alone. */
  readonly folder: string;
  readonly denyFile: string;
  readonly mesh: Mesh;
  readonly replica: Replica;
  readonly outbox: Outbox;
  readonly keyring: Keyring;
  readonly registry: Registry;
  readonly tracer: Tracer;
  readonly fleet: Fleet;
  readonly log: Logger;
  /** Why the process as a whole is not ready. */
  unreadiness(): Fault | undefined;
}

/** The tier that owns every outbound connection. */
export class Gateway {
  readonly guard: Guard;
  readonly #parts: GatewayParts;
  readonly #denyFile: DenyFile;
  readonly #policy: Policy;
  readonly #metrics: GatewayMetrics;
  readonly #exchanges: Exchanges;
  readonly #shares: Shares;
  readonly #outbound: Outbound;
  readonly #credentials: Credentials;
  readonly #troubles = new Troubles();
  readonly #models: ModelsDoor;
  readonly #stops: Stop[] = [];
  #settings: Settings;
  #maxStaleMs = 0;
  #maxWaitMs = 0;
  #listener: Listener | undefined;
  #stopServingHosts: Stop | undefined;

  constructor(parts: GatewayParts, settings: Settings) {
    const { name, folder, mesh, replica, outbox, keyring, registry, log } = parts;
    this.#parts = parts;
    this.#settings = settings;
    this.guard = createGuard({ dns: settings.dns, parentProxy: settings.parentProxy });
    this.#denyFile = new DenyFile(parts.denyFile, log, () => this.#endWithdrawn());
    this.#policy = new Policy(replica, keyring, this.#denyFile);
    const activity = new ActivityMeter(mesh.broadcast);
    this.#metrics = new GatewayMetrics(registry, activity, () => this.#exchanges.open.size);
    this.#exchanges = new Exchanges(name, outbox, this.#metrics, parts.tracer);
    this.#credentials = new Credentials({
      store: new TokenStore(mesh.state, replica, keyring),
      exchanges: this.#exchanges,
      troubles: this.#troubles,
      send: (exchange, permit, request) => this.#outbound.send(exchange, permit, request),
    });
    const fleetSize = fleetSizeIn(join(folder, "fleet-size"));
    this.#shares = new Shares(name, mesh.broadcast, fleetSize);
    this.#models = new ModelsDoor(() => ({
      ...parts,
      activity,
      policy: this.#policy,
      outbound: this.#outbound,
      exchanges: this.#exchanges,
      fleetSize: () => fleetSize.remembered,
    }));
    this.#outbound = new Outbound(
      this.guard,
      new LimiterRegistry(this.#shares),
      new Breakers(this.#troubles),
      this.#credentials,
      this.#models,
    );
    this.#stops.push(
      () => activity.close(),
      forbidFleet(this.guard, parts.fleet),
      replica.onChange((keys) => {
        this.#policy.forget(keys);
        this.#troubles.forget(keys);
        void this.#models.prepare(keys);
        this.#endWithdrawn();
      }),
    );
    this.configure(settings);
  }

  get load(): { open: number; finished: number } {
    return { open: this.#exchanges.open.size, finished: this.#metrics.total };
  }

  get warnings(): string[] {
    return [...this.#denyFile.warnings, ...(this.#listener?.warnings ?? []), ...this.#troubles.warnings];
  }

  configure(settings: Settings): void {
    this.#settings = settings;
    this.#maxStaleMs = parseDuration(settings.maxStale) as number;
    this.#maxWaitMs = parseDuration(settings.maxWait) as number;
    this.#exchanges.sample = settings.log.sample;
  }

  /** Takes what hosts ask over the mesh. */
  async serveHosts(modules: GatewayModules): Promise<void> {
    const { name, mesh, outbox, replica } = this.#parts;
    const parts = {
      name,
      guard: this.guard,
      credentials: this.#credentials,
      policy: this.#policy,
      outbound: this.#outbound,
      exchanges: this.#exchanges,
      models: this.#models,
      hindrance: () => this.#hindrance(),
    };
    const traffic = new ToolTraffic(parts);
    const callTool = toolHandler(name, modules, traffic, outbox);
    this.#stopServingHosts = await mesh.requests.serve({ tier: "gateway" }, async (request) => {
      const question = decodeQuestion(request.body);
      if (!question) return callTool(request);
      if (question.op === "explain") return encodeJson(await explain(question, this.#policy, this.guard));
      if (question.op === "spans") return encodeJson(await this.postSpans(question));
      if (question.op === "oidc") {
        const { askIdentityProvider } = await import("./rpc/identity-provider.ts");
        return encodeJson(await askIdentityProvider({ ...this.#parts, ...parts }, question));
      }
      if (question.op === "test") {
        const { ConnectionTester } = await import("./rpc/connection-tester.ts");
        return encodeJson(await new ConnectionTester(parts, question, toAbortSignal(request.signal)).run());
      }
      const { answerForRegistry } = await import("./rpc/registries/downloads.ts");
      return answerForRegistry(question, {
        documents: new Documents(replica),
        traffic,
        signal: toAbortSignal(request.signal),
      });
    });
  }

  /** Takes callers' requests. Resolves with the address that was bound. */
  async listen(endpoint: Endpoint, tls: TlsIdentity | undefined): Promise<Endpoint> {
    await this.#models.prepare();
    const metrics = this.#metrics;
    const proxy = new ProxyHandler({
      policy: this.#policy,
      outbound: this.#outbound,
      exchanges: this.#exchanges,
      models: this.#models,
      metrics,
      log: this.#parts.log,
      publicUrl: () => this.#settings.publicUrl,
      hindrance: () => this.#hindrance(),
    });
    this.#listener = new Listener({
      proxy,
      metrics,
      tls,
      maxWaitMs: () => this.#maxWaitMs,
      unreadiness: () => (this.#listener?.draining ? STOPPING : this.#parts.unreadiness()),
    });
    const bound = await this.#listener.listen(endpoint);
    this.guard.forbid("gateway", [bound]);
    return bound;
  }

  readonly postSpans: Courier = (question) =>
    postSpans({ policy: this.#policy, outbound: this.#outbound, exchanges: this.#exchanges }, question);

  renewCertificate(identity: TlsIdentity): void {
    this.#listener?.renewCertificate(identity);
  }

  /** pcx's other listeners on this machine. */
  forbidUrls(urls: readonly string[]): void {
    this.guard.forbid("siblings", urls.map(listenerAt));
  }

  /** Why it cannot decide on any request. */
  unfitness(): Fault | undefined {
    return staleness(this.#parts.replica, this.#maxStaleMs) ?? this.#denyFile.unreadable;
  }

  /** Takes no new sockets, lets open requests finish for up to `drain`, and then ends the rest. */
  async drain(): Promise<void> {
    this.#stopServingHosts?.();
    const drained = Promise.all([this.#listener?.drain()])
      .then(() => this.#exchanges.whenIdle())
      .then(() => this.#credentials.whenIdle());
    await waitAtMost(parseDuration(this.#settings.drain) as number, drained);
    for (const exchange of this.#exchanges.open) exchange.fail(STOPPING);
    await waitAtMost(SECOND, drained);
    this.#listener?.closeSockets();
  }

  async close(): Promise<void> {
    this.#stopServingHosts?.();
    for (const stop of this.#stops) stop();
    this.#denyFile.close();
    this.#shares.close();
    this.#outbound.close();
    this.guard.close();
    await this.#models.close();
  }

  /** Why no new request can be taken now. */
  #hindrance(): Fault | undefined {
    const { maxOpenRequests } = this.#settings;
    if (this.#exchanges.open.size < maxOpenRequests) return this.unfitness();
    const detail = `this gateway has ${maxOpenRequests} requests open; try again, add gateways, or raise maxOpenRequests`;
    return { code: "overloaded", detail };
  }

  #endWithdrawn(): void {
    for (const exchange of this.#exchanges.open) {
      const withdrawal = this.#policy.withdrawalOf(exchange.record);
      if (withdrawal) exchange.fail(withdrawal);
    }
  }
}
