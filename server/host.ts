import { fileURLToPath } from "node:url";
import { newToken } from "../access/tokens.ts";
import { ConfigFile } from "../config-file/config-file.ts";
import { withPackages } from "../config-file/packages.ts";
import { courierByGateway } from "../host/core/calls/spans.ts";
import { Host } from "../host/host.ts";
import { builtInsOfHost } from "./built-ins.ts";
import { type Configuration, followConfiguration, unlockConfiguration } from "./configuration.ts";
import { Member } from "./fleet-process.ts";
import { addHostMetrics } from "./host-metrics.ts";
import { Life } from "./lifecycle.ts";
import { explainListenError, localUrl, readIdentity, urlOf } from "./listening.ts";
import { serveMetrics } from "./metrics-listener.ts";
import { followSettings, type ReadyOutput, type ServeOptions, seatOf, settingsOf } from "./options.ts";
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
  member: Member,
  configuration: Configuration,
  data: string,
  readMetrics: () => Promise<string>,
): Promise<RunningHost> {
  const { name, life, mesh, outbox, tracer } = member;
  const token = newToken();
  const parts = {
    ...configuration,
    name,
    mesh,
    outbox,
    tracer,
    builtIns: builtInsOfHost(mesh, (): Host => host),
    folder: member.folder,
    consoleFolder: fileURLToPath(new URL("../console", import.meta.url)),
    denyFile: life.settings.denyFile as string,
    ownerToken: token,
    log: life.log,
    metrics: readMetrics,
    unreadiness: () => member.unreadiness(),
  };
  const host = new Host(parts, life.settings);
  tracer.courier = courierByGateway(mesh.requests);
  life.onStop(() => tracer.flush());
  life.onStop(() => host.close());
  life.onSettings((settings) => host.configure(settings));
  await host.configure(life.settings);
  addHostMetrics(host, configuration.fleet);
  const metrics = life.settings.metrics && (await serveMetrics(life, life.settings.metrics, readMetrics));

  async function listen(): Promise<string> {
    const { admin, tls } = life.settings;
    const identity = readIdentity(tls.admin);
    const url = urlOf(await host.listen(admin, identity).catch(explainListenError("admin", admin)), identity);
    writeOwnerFile(data, { url: localUrl(url), token, cert: identity?.cert });
    life.onStop(() => removeOwnerFile(data));
    life.onSettings((settings) => {
      const renewed = identity && readIdentity(settings.tls.admin);
      if (!renewed) return;
      host.renewCertificate(renewed);
      writeOwnerFile(data, { url: localUrl(url), token, cert: renewed.cert });
    });
    member.add({
      tier: "host",
      url,
      load: () => host.load,
      unreadiness: () => host.staleness(),
      warnings: () => [...host.denyFile.warnings, ...host.workflows.warnings],
    });
    member.add({ url: metrics });
    return url;
  }
  return { host, metrics, listen };
}

export function runHost(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Life.run(settingsOf(options, file), async (life) => {
    const { openNats } = await import("./nats.ts");
    const seat = seatOf(options, "host");
    const mesh = await openNats(life.settings.nats, "host", seat.name, life.log);
    const member = await Member.join(life, seat, mesh);
    await life.waitFor("NATS", mesh.reached());
    const replica = await followConfiguration(member);
    await replica.catchUp();
    await checkUpDataMoved(options.data, replica.sequence === 0, "--nats URL", life.log);
    const configuration = unlockConfiguration(member, replica, options.key as string);

    const { host, metrics, listen } = await startHost(member, configuration, options.data, () =>
      member.registry.metrics(),
    );
    const seeded = file && (await host.seed(() => withPackages(file.manifest())));
    if (file && !seeded)
      life.log.info("the store is not empty, so the file's connections and callers were left to `pcx apply`");
    const admin = await listen();
    followSettings(life, options, file);
    member.ready();
    await output.one({ name: seat.name, admin, metrics }, `The host ${seat.name} is ready at ${admin}`);
  });
}
