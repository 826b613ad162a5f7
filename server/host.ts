import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { newToken } from "../access/tokens.ts";
import { ConfigFile, DEFAULT_CONFIG_FILE } from "../config-file/config-file.ts";
import { withPackages } from "../config-file/packages.ts";
import { exporterViaGateway } from "../host/core/calls/spans.ts";
import { Host } from "../host/host.ts";
import { builtInsOfHost } from "./built-ins.ts";
import { type Configuration, followConfiguration, unlockConfiguration } from "./configuration.ts";
import { addExportMetrics } from "./export-metrics.ts";
import { addHostMetrics } from "./host-metrics.ts";
import { Instance } from "./instance.ts";
import { Lifecycle } from "./lifecycle.ts";
import { explainListenError, localUrl, readIdentity, urlOf } from "./listening.ts";
import { serveMetrics } from "./metrics-listener.ts";
import {
  followSettings,
  instanceIdOf,
  protectedPathsOf,
  type ReadyOutput,
  type ServeOptions,
  settingsOf,
} from "./options.ts";
import { removeOwnerFile, writeOwnerFile } from "./owner-file.ts";
import { checkUpDataMoved } from "./stores.ts";

export interface RunningHost {
  readonly host: Host;
  /** The URL of the metrics listener, if the settings ask for one. */
  readonly metrics: string | undefined;
  /** Opens the admin listener, and resolves with its URL. */
  listen(): Promise<string>;
}

export async function startHost(
  instance: Instance,
  configuration: Configuration,
  { options, file }: { options: ServeOptions; file: ConfigFile | undefined },
  readMetrics: () => Promise<string>,
): Promise<RunningHost> {
  const { name, lifecycle, mesh, outbox, tracer } = instance;
  const { data, config = DEFAULT_CONFIG_FILE } = options;
  const token = newToken();
  const protectedPaths = protectedPathsOf(options, lifecycle, file).map((path) => resolve(path));
  const parts = {
    ...configuration,
    name,
    mesh,
    outbox,
    tracer,
    builtIns: builtInsOfHost(mesh, (): Host => host),
    folder: instance.folder,
    consoleFolder: fileURLToPath(new URL("../console", import.meta.url)),
    denyFile: lifecycle.settings.denyFile as string,
    ownerToken: token,
    log: lifecycle.log,
    metrics: readMetrics,
    whyNotReady: () => instance.whyNotReady(),
  };
  const host = new Host(parts, lifecycle.settings);
  tracer.exporter = exporterViaGateway(mesh.requests);
  lifecycle.onStop(() => tracer.flush());
  lifecycle.onStop(() => host.closeReports());
  lifecycle.onStop(() => host.close());
  lifecycle.onSettings((settings) => host.configure(settings));
  await host.configure(lifecycle.settings);
  addHostMetrics(host, configuration.fleet);
  addExportMetrics(host.exports);
  const metrics =
    lifecycle.settings.metrics && (await serveMetrics(lifecycle, lifecycle.settings.metrics, readMetrics));

  async function listen(): Promise<string> {
    const { admin, tls } = lifecycle.settings;
    const identity = readIdentity(tls.admin);
    const url = urlOf(await host.listen(admin, identity).catch(explainListenError("admin", admin)), identity);
    const access = { url: localUrl(url), token, config: resolve(config), protectedPaths };
    writeOwnerFile(data, { ...access, cert: identity?.cert });
    lifecycle.onStop(() => removeOwnerFile(data));
    host.dispatchEvents(access.url);
    lifecycle.onSettings((settings) => {
      const renewed = identity && readIdentity(settings.tls.admin);
      if (!renewed) return;
      host.renewCertificate(renewed);
      writeOwnerFile(data, { ...access, cert: renewed.cert });
    });
    instance.add({
      tier: "host",
      url,
      load: () => host.load,
      whyNotReady: () => host.staleness(),
      warnings: () => [host.denyFile, host.issuerKeys, host.workflows, host.notifier].flatMap((part) => part.warnings),
    });
    instance.add({ url: metrics });
    return url;
  }
  return { host, metrics, listen };
}

export function runHost(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Lifecycle.run(settingsOf(options, file), async (lifecycle) => {
    const { openNats } = await import("./nats.ts");
    const instanceId = instanceIdOf(options, "host");
    const mesh = await openNats(lifecycle.settings.nats, "host", instanceId.name, lifecycle.log);
    const instance = await Instance.join(lifecycle, instanceId, mesh);
    await lifecycle.waitFor("NATS", mesh.reached());
    const replica = await followConfiguration(instance);
    await replica.catchUp();
    await checkUpDataMoved(options.data, replica.sequence === 0, "--nats URL", lifecycle.log);
    const configuration = unlockConfiguration(instance, replica, options.key as string);

    const { host, metrics, listen } = await startHost(instance, configuration, { options, file }, () =>
      instance.registry.metrics(),
    );
    const seeded = file && (await host.seed(() => withPackages(file.manifest())));
    if (file && !seeded)
      lifecycle.log.info("the store is not empty, so the file's connections and callers were left to `pcx apply`");
    const admin = await listen();
    followSettings(lifecycle, options, file);
    instance.ready();
    await output.one({ name: instanceId.name, admin, metrics }, `The host ${instanceId.name} is ready at ${admin}`);
  });
}
