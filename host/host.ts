import type { Server } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import type { FastifyInstance } from "fastify";
import type { Logger } from "pino";
import { DenyFile } from "../access/deny-file.ts";
import { EndedTokens } from "../access/ended-tokens.ts";
import type { Keyring } from "../access/keyring.ts";
import { TokenUseMeter } from "../access/token-use.ts";
import { TrustedProxies } from "../access/trusted-proxies.ts";
import { EventQueue } from "../mesh/events.ts";
import { encodeJson } from "../mesh/format.ts";
import { type Change, LOG_NAMES, type Mesh, type Stop } from "../mesh/mesh.ts";
import type { Outbox } from "../mesh/outbox.ts";
import { logFailures, waitAtMost } from "../mesh/pacing.ts";
import type { Fleet } from "../mesh/presence.ts";
import { staleness } from "../mesh/replica/staleness.ts";
import { keepSnapshots, type Replica } from "../mesh/replica.ts";
import { lazy } from "../platform/descriptors.ts";
import { APPROVAL_KIND } from "../proto/api/custom-modules.ts";
import type { SignInLink } from "../proto/api/session.ts";
import type { Manifest } from "../proto/config/manifest.ts";
import type { Settings, TlsIdentity } from "../proto/config/settings.ts";
import { type Failure, hasCode } from "../proto/failure.ts";
import type { Endpoint } from "../proto/http.ts";
import { HOUR, SECOND } from "../proto/units.ts";
import type { Status } from "../proto/workflow/api.ts";
import type { Tracer } from "../tracing/tracer.ts";
import { Agents } from "./agents/agents.ts";
import { accessRoutes } from "./api/routes/access.ts";
import { activityRoutes } from "./api/routes/activity.ts";
import { agentRoutes } from "./api/routes/agents.ts";
import { approvalRoutes } from "./api/routes/approvals.ts";
import { boardRoutes } from "./api/routes/board.ts";
import { caRoutes } from "./api/routes/ca.ts";
import { configurationRoutes } from "./api/routes/configuration.ts";
import { connectionLoginRoutes } from "./api/routes/connection-logins.ts";
import { customModuleRoutes } from "./api/routes/custom-modules.ts";
import { execRoutes } from "./api/routes/exec.ts";
import { maintenanceRoutes } from "./api/routes/maintenance.ts";
import { notifyRoutes } from "./api/routes/notify.ts";
import { observabilityRoutes } from "./api/routes/observability.ts";
import { oidcRoutes } from "./api/routes/oidc.ts";
import { linkTo, sessionRoutes } from "./api/routes/sessions.ts";
import { toolRoutes } from "./api/routes/tools.ts";
import { usageRoutes } from "./api/routes/usage.ts";
import { serveWebhooks, workflowRoutes } from "./api/routes/workflows.ts";
import { createServer } from "./api/server.ts";
import { applyManifest } from "./apply/apply.ts";
import { DeferredWorkflows } from "./apply/deferred-workflows.ts";
import { Approvals } from "./core/approvals/approvals.ts";
import { HeldRequests } from "./core/approvals/held-requests.ts";
import { ApiAuthenticator, OWNER } from "./core/auth/identity.ts";
import { IssuerKeys } from "./core/auth/issuer-keys.ts";
import { onVerdict, versionAskedFor } from "./core/catalog/custom-versions.ts";
import type { BuiltIns } from "./core/catalog/entry.ts";
import { TOOL_LIST } from "./core/catalog/mcp-tool-lists.ts";
import { sweepBlobs } from "./core/catalog/stored-blobs.ts";
import { Modules } from "./core/modules.ts";
import { FleetCa } from "./core/store/ca.ts";
import { sweepSecrets } from "./core/store/secrets.ts";
import { Store } from "./core/store/store.ts";
import { sweepTokens } from "./core/store/tokens.ts";
import type { Transaction } from "./core/store/transaction.ts";
import { raiseFormatFor } from "./core/store/upgrade.ts";
import { Events } from "./events/events.ts";
import type { Installer } from "./installer/installer.ts";
import { mcpRoute } from "./mcp/route.ts";
import { Notifier } from "./notify/notifier.ts";
import { ActivityRecorder } from "./observability/activity/activity.ts";
import { Exports } from "./observability/export/exports.ts";
import { LastUses } from "./observability/last-use.ts";
import { LogIndex } from "./observability/logs/log-index.ts";
import { UsageAggregator } from "./observability/usage/aggregator.ts";
import { WaitingApprovals } from "./observability/waiting-approvals.ts";
import { ConnectionLogins } from "./sign-in/connection-logins.ts";
import { Sessions } from "./sign-in/sessions.ts";
import { Workflows } from "./workflows/workflows.ts";

const loadInstaller = lazy(() => import("./installer/installer.ts"));

const FILE_AUTHOR = "pcx.yaml";
/** The kernel lowers it to `net.core.somaxconn`. Past Node's default of 511, a caller would retry only after seconds. */
const LISTEN_BACKLOG = 65_535;

export interface HostDeps {
  readonly name: string;
  readonly mesh: Mesh;
  readonly outbox: Outbox;
  readonly tracer: Tracer;
  readonly builtIns: BuiltIns;
  readonly replica: Replica;
  readonly fleet: Fleet;
  readonly keyring: Keyring;
  /** For this process alone. */
  readonly folder: string;
  /** Holds the console's `index.html` and `assets/`. */
  readonly consoleFolder: string;
  readonly denyFile: string;
  readonly ownerToken: string;
  readonly log: Logger;
  whyNotReady(): Failure | undefined;
  metrics(): Promise<string>;
}

/** The tier that people and agents talk to. */
export class Host {
  readonly approvals: Approvals;
  readonly workflows: Workflows;
  readonly agents: Agents;
  readonly notifier: Notifier;
  readonly waitingApprovals: WaitingApprovals;
  /** How many real runs have ended on this host. */
  readonly endedRuns = new Map<Status, number>();
  readonly denyFile: DenyFile;
  readonly exports: Exports;
  readonly issuerKeys: IssuerKeys;
  readonly #deps: HostDeps;
  readonly #store: Store;
  readonly #events: EventQueue;
  readonly #dispatch: Events;
  readonly #ca: FleetCa;
  readonly #authenticator: ApiAuthenticator;
  readonly #sessions: Sessions;
  readonly #logins: ConnectionLogins;
  readonly #modules: Modules;
  readonly #activity: ActivityRecorder;
  readonly #aggregator: UsageAggregator;
  readonly #tokenUse: TokenUseMeter;
  readonly #lastUses: LastUses;
  readonly #logIndex: LogIndex;
  readonly #deferredWorkflows: DeferredWorkflows;
  readonly #stops: Stop[];
  #settings: Settings;
  #ownUrl = "";
  #server: FastifyInstance | undefined;

  constructor(deps: HostDeps, settings: Settings) {
    const { mesh, replica, keyring, log } = deps;
    this.#deps = deps;
    this.#settings = settings;
    this.#store = new Store(mesh, replica, keyring, (changes) => raiseFormatFor(changes, mesh, deps.fleet));
    this.#events = new EventQueue(mesh.state, this.#store.documents);
    this.#ca = new FleetCa(this.#store);
    this.denyFile = new DenyFile(deps.denyFile, log, () => {
      this.#authenticator.directory.forget();
      this.#modules.callerCalls.endRevoked();
    });
    this.#authenticator = new ApiAuthenticator(this.#store.documents, this.denyFile, deps.ownerToken, mesh.broadcast);
    this.issuerKeys = new IssuerKeys(this.#store, mesh, log);
    const sessionLifeMs = (): number => this.#settings.sessions.life;
    this.#sessions = new Sessions(mesh.state, this.#authenticator, sessionLifeMs);
    this.#logins = new ConnectionLogins(mesh, this.#store);
    this.#modules = new Modules(deps, this.#store, this.#authenticator.directory, this.#ca);
    this.approvals = new Approvals(this.#store, this.#events);
    this.approvals.addKind(APPROVAL_KIND, onVerdict, (approval) =>
      this.#modules.startAhead(versionAskedFor(this.#store.documents, approval)),
    );
    // Nothing else changes: the catalog reads the verdict itself.
    this.approvals.addKind(TOOL_LIST, () => {});
    const retentionMs = (): number => this.#settings.runs.retention;
    const inner = { store: this.#store, modules: this.#modules, directory: this.#authenticator.directory };
    const countEnded = (status: Status): void => void this.endedRuns.set(status, (this.endedRuns.get(status) ?? 0) + 1);
    this.workflows = new Workflows(
      { ...deps, ...inner, events: this.#events, retentionMs, countEnded },
      this.approvals,
    );
    this.waitingApprovals = new WaitingApprovals(this.#store, this.approvals);
    this.notifier = new Notifier({ ...deps, ...inner, origin: () => this.#settings.adminUrl ?? this.#ownUrl });
    this.#dispatch = new Events({
      ...deps,
      ...inner,
      events: this.#events,
      approvals: this.approvals,
      notify: (events) => this.notifier.add(events),
      deliverNotices: (signal) => this.notifier.deliver(signal),
      startWorkflows: (event) => this.workflows.hearBuiltIn(event),
    });
    this.approvals.addQuestions(new HeldRequests(this.#modules.confirmer, (question) => this.workflows.wake(question)));
    this.#deferredWorkflows = new DeferredWorkflows(this.workflows, this.#store, log);
    this.#activity = new ActivityRecorder(mesh, log);
    this.#tokenUse = new TokenUseMeter(this.#store.documents, (uses) =>
      mesh.broadcast.publish("token-use", encodeJson(uses)),
    );
    this.#lastUses = new LastUses(mesh, this.#store, log);
    this.exports = new Exports(deps);
    this.#aggregator = new UsageAggregator(mesh, log, (...spent) => this.#dispatch.budgets.check(...spent));
    this.#logIndex = new LogIndex(mesh, join(deps.folder, "log-index"), log);
    this.agents = new Agents(mesh, this.#store, this.#modules, this.approvals, this.#events);
    const sweeping = logFailures(log, {
      failing: "cannot delete unused secrets, packages, sessions and conversations",
      recovered: "unused secrets, packages, sessions and conversations are deleted again",
    });
    const sweep = (): Promise<unknown> =>
      Promise.all([
        sweepSecrets(mesh, replica),
        sweepBlobs(mesh, this.#store),
        this.#sessions.sweep(),
        this.#logins.sweep(),
        this.#modules.affinity.sweep(),
        sweepTokens(mesh.state, this.#store),
        this.#modules.confirmer.questions.sweep(Date.now() - retentionMs()),
        this.agents.sweep(Date.now() - retentionMs()),
      ]);
    const sweeper = setInterval(() => sweep().then(sweeping.succeeded, sweeping.failed), HOUR).unref();
    const makingCa = logFailures(log, { failing: "cannot make the CA", recovered: "the CA is made" });
    this.#stops = [
      mesh.broadcast.subscribe("ca-needed", () => this.#ca.get().then(makingCa.succeeded, makingCa.failed)),
      replica.onChange((keys) => this.#authenticator.directory.forget(keys)),
      replica.onChange((keys) => this.#modules.follow(keys)),
      replica.onChange((keys) => this.#sessions.endDisabled(keys).catch(sweeping.failed)),
      this.denyFile.close,
      () => this.issuerKeys.close(),
      this.#modules.toolLists.close,
      keepSnapshots(replica, mesh, log),
      () => clearInterval(sweeper),
      () => this.#deferredWorkflows.cancel(),
      () => this.agents.close(),
      () => this.#aggregator.close(),
      () => this.#tokenUse.close(),
    ];
  }

  get load(): Readonly<Modules["calls"]["load"]> {
    return this.#modules.calls.load;
  }

  /** Loaded on first use, since most hosts never install a module. */
  async loadInstaller(): Promise<Installer> {
    const { Installer } = await loadInstaller();
    const { mesh, builtIns } = this.#deps;
    const { placement, calls } = this.#modules;
    return new Installer({ mesh, store: this.#store, placement, calls, builtIns });
  }

  async configure(settings: Settings): Promise<void> {
    this.#settings = settings;
    const { age, size } = settings.log.retention;
    const retention = { maxAgeMs: age, maxBytes: size };
    await Promise.all(LOG_NAMES.map((name) => this.#deps.mesh.logs.retain(name, retention)));
  }

  async apply(manifest: Manifest): Promise<Change[]> {
    return this.#store.change({ author: FILE_AUTHOR, reason: "apply" }, await this.#prepare(manifest));
  }

  /** Applies only to a store that nothing has been committed to, so that a stale copy of the file reverts nothing. */
  async seed(readManifest: () => Promise<Manifest>): Promise<Change[] | undefined> {
    if (this.#deps.replica.sequence > 0) return undefined;
    const edit = await this.#prepare(await readManifest());
    return this.#store.change({ author: FILE_AUTHOR, reason: "apply to an empty store" }, (transaction) =>
      transaction.replica.sequence === 0 ? edit(transaction) : undefined,
    );
  }

  async #prepare(manifest: Manifest): Promise<(transaction: Transaction) => Change[]> {
    this.#deferredWorkflows.cancel();
    await this.#modules.prepare(manifest);
    const prepared = await this.workflows.prepare(manifest, FILE_AUTHOR).catch((error: unknown) => {
      if (this.#server || !hasCode(error, "unavailable")) throw error;
      this.#deps.log.info(`the file's workflows are applied once their modules can be asked: ${error.message}`);
      this.#deferredWorkflows.apply(manifest, FILE_AUTHOR);
    });
    for (const line of prepared?.waits ?? []) this.#deps.log.warn(line);
    return (transaction) => {
      prepared?.edit(transaction);
      return applyManifest(transaction, manifest);
    };
  }

  /** Resolves with the address that was bound. */
  async listen({ host, port }: Endpoint, tls: TlsIdentity | undefined): Promise<Endpoint> {
    const { mesh, fleet, log, whyNotReady, metrics } = this.#deps;
    const store = this.#store;
    const sessions = this.#sessions;
    const adminUrl = (): string | undefined => this.#settings.adminUrl;
    const signIn = { sessions, store, requests: mesh.requests, log, adminUrl };
    const routes = [
      ...sessionRoutes(signIn),
      ...oidcRoutes(signIn),
      ...configurationRoutes(store, mesh.state, this.#modules, this.workflows, this.#deferredWorkflows),
      ...connectionLoginRoutes(store, this.#logins),
      ...toolRoutes(this.#modules),
      ...customModuleRoutes(store, this.#modules, mesh.blobs),
      ...workflowRoutes(this.workflows),
      ...approvalRoutes(this.approvals),
      ...notifyRoutes(this.notifier),
      ...agentRoutes(store, this.#modules.callerCalls),
      ...boardRoutes(this.#modules.callerCalls),
      ...accessRoutes(store, this.#lastUses),
      ...caRoutes(this.#ca, store.documents),
      ...observabilityRoutes(store, mesh, fleet, this.#logIndex, this.exports),
      ...execRoutes(store, fleet, this.#logIndex, () => this.#settings.publicUrl),
      ...activityRoutes(this.#activity),
      ...usageRoutes(this.#aggregator, mesh.state, store.documents),
      ...maintenanceRoutes(store, mesh, fleet, this.#deps.folder),
    ];
    const whyStale = (): Failure | undefined => this.staleness();
    this.#server = createServer({
      routes,
      mcp: mcpRoute(this.#modules, mesh.broadcast),
      store,
      authenticator: this.#authenticator,
      tokenUse: this.#tokenUse,
      endedTokens: new EndedTokens(store.documents, this.#authenticator.directory, (record) =>
        this.#deps.outbox.add("refusals", record),
      ),
      sessions,
      consoleFolder: this.#deps.consoleFolder,
      adminUrl,
      tls,
      proxies: this.#settings.trustedProxies && new TrustedProxies(this.#settings, log),
      log,
      whyStale,
      whyNotReady,
      metrics,
    });
    serveWebhooks(this.#server, this.workflows, whyStale);
    // Node accepts one socket in each turn of its event loop. If starts kept the turns long, a burst of callers would
    // wait in the kernel, where they can be neither refused nor seen to leave.
    this.#server.server.on("connection", () => this.workflows.starts.defer());
    await this.#server.listen({ host, port, backlog: LISTEN_BACKLOG });
    this.workflows.start();
    this.exports.start();
    this.issuerKeys.start();
    const bound = this.#server.server.address() as AddressInfo;
    return { host: bound.address, port: bound.port };
  }

  /** Call once it listens. Notices link to `url`, unless the settings have an `adminUrl`. */
  dispatchEvents(url: string): void {
    this.#ownUrl = url;
    this.#dispatch.start();
  }

  /** Signs the owner in to the console at this origin, once. */
  async ownerLink(origin: string): Promise<SignInLink> {
    return linkTo(origin, await this.#sessions.link(OWNER));
  }

  staleness(): Failure | undefined {
    return staleness(this.#deps.replica, this.#settings.maxStale);
  }

  renewCertificate(identity: TlsIdentity): void {
    (this.#server?.server as Partial<Server> | undefined)?.setSecureContext?.(identity);
  }

  /** Lets open requests finish for up to `drain`. */
  async close(): Promise<void> {
    const drainMs = this.#settings.drain;
    this.#modules.confirmer.close();
    await this.#dispatch.close();
    await Promise.all([waitAtMost(drainMs, this.#server?.close() ?? Promise.resolve()), this.workflows.close(drainMs)]);
    this.#server?.server.closeAllConnections();
    for (const stop of this.#stops) stop();
    await this.exports.close();
    await this.#logIndex.close();
  }

  /** Apart from `close`, since the gateways of `pcx up` stop after it, and send their last reports as they do. */
  async closeReports(): Promise<void> {
    const recorders = [this.#activity, this.#lastUses];
    for (const recorder of recorders) recorder.close();
    await waitAtMost(SECOND, Promise.allSettled(recorders.map((recorder) => recorder.save())));
  }
}
