import { join } from "node:path";
import type { Logger } from "pino";
import type { Registry } from "prom-client";
import { DenyFile } from "../access/deny-file.ts";
import { EndedTokens } from "../access/ended-tokens.ts";
import type { Keyring } from "../access/keyring.ts";
import { TokenUseMeter } from "../access/token-use.ts";
import { TrustedProxies } from "../access/trusted-proxies.ts";
import { Confirmer } from "../confirm/confirmer.ts";
import { EventQueue } from "../mesh/events.ts";
import { encodeJson } from "../mesh/format.ts";
import type { Mesh, Stop } from "../mesh/mesh.ts";
import type { Outbox } from "../mesh/outbox.ts";
import { waitAtMost } from "../mesh/pacing.ts";
import type { Fleet } from "../mesh/presence.ts";
import { staleness } from "../mesh/replica/staleness.ts";
import type { Replica } from "../mesh/replica.ts";
import { type Service, startService } from "../mesh/service.ts";
import { createGuard, type Guard } from "../netguard/guard.ts";
import { descriptorLimit } from "../platform/descriptors.ts";
import { Documents } from "../proto/config/documents.ts";
import type { ListenerTls, Settings } from "../proto/config/settings.ts";
import type { Endpoint } from "../proto/http.ts";
import { SECOND } from "../proto/units.ts";
import type { SpanExporter, Tracer } from "../tracing/tracer.ts";
import { HostCertificates } from "./credentials/host-certificates.ts";
import { TokenSources } from "./credentials/token-sources.ts";
import { TokenStore } from "./credentials/token-store.ts";
import type { Fault } from "./http/fault.ts";
import { Breakers } from "./limits/breakers.ts";
import { fleetSizeIn } from "./limits/fleet-size.ts";
import { LimiterRegistry } from "./limits/registry.ts";
import { Shares } from "./limits/shares.ts";
import { SocketBudget } from "./limits/socket-budget.ts";
import { Listener } from "./listener/listener.ts";
import { LazyModels } from "./models/loader.ts";
import { BodyBudget, memoryFor } from "./pipeline/body-buffer.ts";
import { Fetcher } from "./pipeline/fetch.ts";
import { Interceptor } from "./pipeline/intercept.ts";
import { OpenRequests } from "./pipeline/open-requests.ts";
import { Pipeline } from "./pipeline/pipeline.ts";
import { Policy } from "./policy/policy.ts";
import { fetchOnConnection } from "./rpc/connection-fetch.ts";
import { type RpcDeps, rpcHandler } from "./rpc/handlers.ts";
import { postSpans } from "./rpc/spans.ts";
import type { GatewayModules } from "./rpc/tools.ts";
import { FetchedSecrets } from "./secret-managers/fetched-secrets.ts";
import { ActivityMeter } from "./telemetry/activity.ts";
import { ConnectionEvents } from "./telemetry/connection-events.ts";
import { GatewayMetrics } from "./telemetry/metrics.ts";
import { TrafficLog } from "./telemetry/records.ts";
import { ConnectionWarnings } from "./telemetry/warnings.ts";
import { Dialer } from "./upstream/dialer.ts";
import { forbidFleet, listenerAt } from "./upstream/fleet-listeners.ts";
import { Http2Pools } from "./upstream/http2-pool.ts";
import { Pools } from "./upstream/pool.ts";

const STOPPING: Fault = { code: "unavailable", detail: "this gateway is stopping; send the request again" };

export interface GatewayDeps {
  readonly name: string;
  /** For this gateway alone. */
  readonly folder: string;
  readonly denyFile: string;
  /** The workers that share this machine's memory, or its container's. */
  readonly workerCount: number;
  readonly mesh: Mesh;
  readonly replica: Replica;
  readonly outbox: Outbox;
  readonly keyring: Keyring;
  readonly registry: Registry;
  readonly tracer: Tracer;
  readonly fleet: Fleet;
  readonly log: Logger;
  /** Why the process as a whole is not ready. */
  whyNotReady(): Fault | undefined;
}

/** The tier that owns every outbound connection. This wires its parts together; pipeline/pipeline.ts has the path. */
export class Gateway {
  readonly guard: Guard;
  readonly #deps: GatewayDeps;
  readonly #denyFile: DenyFile;
  readonly #sockets = new SocketBudget(descriptorLimit());
  readonly #warnings: ConnectionWarnings;
  readonly #metrics: GatewayMetrics;
  readonly #traffic: TrafficLog;
  readonly #requests: OpenRequests;
  readonly #certificates: HostCertificates;
  readonly #interceptor: Interceptor;
  readonly #confirmer: Confirmer;
  readonly #models: LazyModels;
  readonly #services: RpcDeps;
  readonly #stops: Stop[];
  #settings: Settings;
  #maxStaleMs = 0;
  #maxWaitMs = 0;
  #listener: Listener | undefined;
  #forHosts: Service | undefined;

  constructor(deps: GatewayDeps, settings: Settings) {
    const { name, folder, mesh, replica, outbox, keyring, registry, tracer, log } = deps;
    this.#deps = deps;
    this.#settings = settings;
    const publicUrl = (): string | undefined => this.#settings.publicUrl;

    const guard = createGuard(settings);
    const dialer = new Dialer(guard, this.#sockets);
    const pools = new Pools(dialer, () => this.#listener?.isOverloaded ?? false);
    const http2Pools = new Http2Pools(dialer);
    this.guard = guard;

    this.#denyFile = new DenyFile(deps.denyFile, log, () => this.#endRevoked());
    const policy = new Policy(replica, keyring, this.#denyFile, mesh.broadcast);

    const documents = new Documents(replica);
    const tokenUse = new TokenUseMeter(documents, (uses) => mesh.broadcast.publish("token-use", encodeJson(uses)));
    const endedTokens = new EndedTokens(documents, policy, (record) =>
      outbox.add("refusals", { ...record, gateway: name }),
    );
    this.#confirmer = new Confirmer(mesh, documents, keyring);

    const bodies = new BodyBudget(memoryFor(deps.workerCount));
    const fleetSize = fleetSizeIn(join(folder, "fleet-size"));
    const shares = new Shares(name, mesh.broadcast, fleetSize);
    const limiters = new LimiterRegistry(shares);

    const activity = new ActivityMeter(mesh.broadcast);
    this.#metrics = new GatewayMetrics(registry, activity, {
      openRequests: () => this.#requests.size,
      openSockets: () => this.#sockets.open,
      interceptedTunnels: () => this.#interceptor.size,
      maxSockets: this.#sockets.maxSockets,
      heldRequests: () => this.#confirmer.held,
      heldBytes: () => bodies.heldBytes,
    });
    const events = new EventQueue(mesh.state, new Documents(replica));
    this.#warnings = new ConnectionWarnings(new ConnectionEvents(events, log));
    this.#traffic = new TrafficLog(name, outbox, this.#metrics);
    this.#requests = new OpenRequests(this.#traffic, tracer);
    this.#certificates = new HostCertificates(replica, keyring, mesh.broadcast);
    this.#interceptor = new Interceptor({ policy, certificates: this.#certificates, metrics: this.#metrics });

    // These three are stages of the pipeline, and also make requests through it.
    const tokens = new TokenSources({
      store: new TokenStore(mesh.state, replica, keyring),
      warnings: this.#warnings,
      fetch: (request) => fetcher.fetchDirect(request),
      tokenFiles: () => this.#settings.tokenFiles,
    });
    const secrets = new FetchedSecrets({
      store: new TokenStore(mesh.state, replica, keyring),
      connections: policy.connections,
      warnings: this.#warnings,
      send: (request) => fetchOnConnection(request, { policy, fetcher }),
      ...{ replica, registry },
    });
    this.#models = new LazyModels(() => ({
      ...this.#services,
      ...deps,
      activity,
      bodies,
      fleetSize: () => fleetSize.remembered,
    }));

    const pipeline = new Pipeline({
      requests: this.#requests,
      breakers: new Breakers(this.#warnings),
      models: this.#models,
      interceptor: this.#interceptor,
      confirmer: this.#confirmer,
      metrics: this.#metrics,
      tokenUse,
      endedTokens,
      whyUnavailable: () => this.#whyFull() ?? this.whyCannotDecide(),
      ...{ policy, limiters, bodies, tokens, secrets, dialer, pools, http2Pools, log, publicUrl },
    });
    const fetcher: Fetcher = new Fetcher({ pipeline, policy, bodies });
    this.#services = { ...deps, guard, dialer, policy, tokens, secrets, pipeline, fetcher, publicUrl };

    this.#stops = [
      forbidFleet(guard, deps.fleet),
      replica.onChange((keys) => {
        policy.forget(keys);
        this.#warnings.forget(keys);
        secrets.follow(keys);
        this.#certificates.forget(keys);
        void this.#models.prepare(keys);
        this.#endRevoked();
      }),
      ...[activity, tokenUse, secrets, this.#denyFile, shares, limiters, pools, http2Pools, guard].map(
        (part) => () => part.close(),
      ),
    ];
    this.configure(settings);
    secrets.start();
  }

  get load(): { open: number; finished: number } {
    return { open: this.#requests.size, finished: this.#metrics.total };
  }

  get warnings(): string[] {
    const parts = [this.#denyFile, this.#listener, this.#certificates];
    return [...parts.flatMap((part) => part?.warnings ?? []), ...this.#warnings.all];
  }

  configure(settings: Settings): void {
    this.#settings = settings;
    this.#maxStaleMs = settings.maxStale;
    this.#maxWaitMs = settings.maxWait;
    this.#traffic.sample = settings.log.sample;
  }

  /** Takes what hosts ask over the mesh, of any gateway or of this one. */
  async serveHosts(modules: GatewayModules): Promise<void> {
    const { name, mesh } = this.#deps;
    const addresses = [{ tier: "gateway" }, { tier: "gateway", name }] as const;
    this.#forHosts = await startService(mesh.requests, addresses, rpcHandler(this.#services, modules));
  }

  /** Takes callers' requests. Resolves with the address that was bound. */
  async listen(endpoint: Endpoint, tls: ListenerTls | undefined): Promise<Endpoint> {
    await this.#models.prepare();
    this.#listener = new Listener({
      pipeline: this.#services.pipeline,
      metrics: this.#metrics,
      sockets: this.#sockets,
      log: this.#deps.log,
      tls,
      proxies: new TrustedProxies(this.#settings, this.#deps.log),
      maxWaitMs: () => this.#maxWaitMs,
      whyNotReady: () => (this.#listener?.isDraining ? STOPPING : this.#deps.whyNotReady()),
    });
    const bound = await this.#listener.listen(endpoint);
    this.guard.forbid("gateway", [bound]);
    return bound;
  }

  readonly postSpans: SpanExporter = (question) => postSpans(question, this.#services);

  renewCertificate(tls: ListenerTls): void {
    this.#listener?.renewCertificate(tls);
  }

  /** pcx's other listeners on this machine. */
  forbidUrls(urls: readonly string[]): void {
    this.guard.forbid("siblings", urls.map(listenerAt));
  }

  /** Why it cannot decide on any request. */
  whyCannotDecide(): Fault | undefined {
    return staleness(this.#deps.replica, this.#maxStaleMs) ?? this.#denyFile.unreadable;
  }

  /** Takes no new sockets, lets open requests finish for up to `drain`, and then ends the rest. */
  async drain(): Promise<void> {
    this.#confirmer.close();
    const drained = Promise.all([this.#listener?.drain(), this.#forHosts?.drain()])
      .then(() => this.#requests.whenIdle())
      .then(() => this.#services.secrets.close())
      .then(() => this.#services.tokens.whenIdle());
    await waitAtMost(this.#settings.drain, drained);
    this.#requests.failEach(() => STOPPING);
    await waitAtMost(SECOND, drained);
    this.#listener?.closeSockets();
  }

  async close(): Promise<void> {
    void this.#forHosts?.drain();
    for (const stop of this.#stops) stop();
    await this.#models.close();
  }

  /** The request that asks is among those that are open. */
  #whyFull(): Fault | undefined {
    const { maxOpenRequests } = this.#settings;
    if (this.#requests.size > this.#sockets.maxRequests) return this.#sockets.exhausted;
    if (this.#requests.size <= maxOpenRequests) return undefined;
    const detail = `this gateway has ${maxOpenRequests} requests open; try again, add gateways, or raise maxOpenRequests`;
    return { code: "overloaded", detail };
  }

  #endRevoked(): void {
    const { policy } = this.#services;
    this.#requests.failEach(({ route, principal, connectionName, destination }) =>
      // The interceptor judges a CONNECT of its own, by all the connections on that origin.
      route?.kind === "intercept" ? undefined : policy.whyRevoked(principal, connectionName, destination),
    );
    this.#interceptor.endRevoked();
  }
}
