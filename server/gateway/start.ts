/** The one way to start a gateway: in a worker or in the process of `pcx gateway`, on the embedded mesh or on NATS. */
import { Gateway } from "../../gateway/gateway.ts";
import { linkToPrimary } from "../../mesh/embedded/ipc-link.ts";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import type { Replica } from "../../mesh/replica.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import { GATEWAY_MODULES } from "../built-ins.ts";
import { type Configuration, followConfiguration, unlockConfiguration } from "../configuration.ts";
import { followGatewayFirewall } from "../firewall.ts";
import { Instance } from "../instance.ts";
import type { Lifecycle } from "../lifecycle.ts";
import { explainListenError, fingerprintOf, readIdentity, urlOf } from "../listening.ts";
import type { InstanceId } from "../options.ts";
import { shipOrphanedOutboxes } from "../orphaned-outboxes.ts";

export interface GatewayPlan {
  readonly keyFile: string;
  /** The folder of the embedded store. With none, the mesh is NATS. */
  readonly store?: string;
  /** How many workers share the port, and so the memory. */
  readonly workerCount?: number;
  /** Outboxes that no running process owns. */
  readonly orphanedOutboxes?: readonly string[];
  /** The URL of the metrics listener of `pcx gateway`. No gateway of the fleet lets a request reach it. */
  readonly metricsUrl?: string | undefined;
}

export interface ListenOptions {
  /** The listeners of the host in the same `pcx up`, which no request may reach. */
  readonly hostUrls?: readonly string[];
  /** In place of the port in the settings. */
  readonly port?: number | undefined;
}

export interface RunningGateway {
  /** Opens the gateway's port, reports ready, and resolves with its URL. */
  listen(options?: ListenOptions): Promise<string>;
  /** Resolves once every commit so far is in force. */
  catchUp(): Promise<void>;
}

/** A process that has joined its mesh, and has a configuration to serve. */
export interface Joined {
  readonly instance: Instance;
  readonly replica: Replica;
  /** Keeps requests away from the mesh's own servers, if it has any. */
  protectMesh?(gateway: Gateway): void;
}

/** Resolves once it takes the hosts' requests. With `relay`, its heartbeats go there and not to the fleet. */
export async function startGateway(
  lifecycle: Lifecycle,
  instanceId: InstanceId,
  { keyFile, store, workerCount = 1, orphanedOutboxes = [], metricsUrl }: GatewayPlan,
  relay?: (report: ProcessReport) => void,
): Promise<RunningGateway> {
  // Imported late, so that `pcx up` never loads the NATS client.
  const { instance, replica, protectMesh } = await (store === undefined
    ? (await import("./join-nats.ts")).joinNats(lifecycle, instanceId)
    : joinEmbedded(lifecycle, instanceId, store));
  await shipOrphanedOutboxes(instance, orphanedOutboxes);

  const gateway = createGateway(instance, unlockConfiguration(instance, replica, keyFile), workerCount);
  const ownUrls = metricsUrl ? [metricsUrl] : [];
  protectMesh?.(gateway);
  gateway.forbidUrls(ownUrls);
  await gateway.serveHosts(GATEWAY_MODULES);

  return {
    async listen({ hostUrls = [], port } = {}) {
      gateway.forbidUrls([...ownUrls, ...hostUrls]);
      const url = await openPort(instance, gateway, port);
      instance.add({ url: metricsUrl });
      instance.ready(relay);
      return url;
    },
    catchUp: () => replica.catchUp(),
  };
}

async function joinEmbedded(lifecycle: Lifecycle, instanceId: InstanceId, store: string): Promise<Joined> {
  const mesh = await openEmbeddedMesh({ folder: store, name: instanceId.name, link: linkToPrimary() });
  const instance = await Instance.join(lifecycle, instanceId, mesh);
  const replica = await followConfiguration(instance);
  await replica.catchUp();
  await instance.outbox.flush();
  return { instance, replica };
}

function createGateway(instance: Instance, configuration: Configuration, workerCount: number): Gateway {
  const { name, folder, mesh, outbox, registry, tracer, lifecycle } = instance;
  const denyFile = lifecycle.settings.denyFile as string;
  const gateway = new Gateway(
    {
      ...configuration,
      name,
      folder,
      denyFile,
      workerCount,
      mesh,
      outbox,
      registry,
      tracer,
      log: lifecycle.log,
      whyNotReady: () => instance.whyNotReady(),
    },
    lifecycle.settings,
  );
  lifecycle.onStop(() => gateway.close());
  tracer.exporter = gateway.postSpans;
  lifecycle.onStop(() => tracer.flush());
  lifecycle.onSettings((settings) => gateway.configure(settings));
  instance.add({
    tier: "gateway",
    load: () => gateway.load,
    warnings: () => gateway.warnings,
    whyNotReady: () => gateway.whyCannotDecide(),
  });
  followGatewayFirewall(instance, configuration.replica);
  return gateway;
}

async function openPort(instance: Instance, gateway: Gateway, port: number | undefined): Promise<string> {
  const { lifecycle } = instance;
  const { tls } = lifecycle.settings;
  const listen = { ...lifecycle.settings.listen, port: port ?? lifecycle.settings.listen.port };
  const identity = readIdentity(tls.gateway);
  const url = urlOf(await gateway.listen(listen, identity).catch(explainListenError("listen", listen)), identity);
  let fingerprint = fingerprintOf(identity);
  lifecycle.onStop(() => gateway.drain());
  lifecycle.onSettings((settings) => {
    const renewed = readIdentity(settings.tls.gateway);
    if (!renewed) return;
    gateway.renewCertificate(renewed);
    fingerprint = fingerprintOf(renewed);
  });
  instance.add({ url, details: () => ({ proxy: { url, fingerprint } }) });
  return url;
}
