import { Gateway } from "../../gateway/gateway.ts";
import type { Configuration } from "../configuration.ts";
import { followGatewayFirewall } from "../firewall.ts";
import type { Instance } from "../instance.ts";
import { explainListenError, fingerprintOf, readIdentity, urlOf } from "../listening.ts";

export function startGateway(instance: Instance, configuration: Configuration, workerCount = 1): Gateway {
  const { name, folder, mesh, outbox, registry, tracer, lifecycle } = instance;
  const denyFile = lifecycle.settings.denyFile as string;
  const whyNotReady = (): ReturnType<Instance["whyNotReady"]> => instance.whyNotReady();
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
      whyNotReady,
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
    whyNotReady: () => gateway.unfitness(),
  });
  followGatewayFirewall(instance, configuration.replica);
  return gateway;
}

/** Opens the gateway's port, and resolves with its URL. */
export async function openToCallers(instance: Instance, gateway: Gateway, port?: number): Promise<string> {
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
