import { Gateway } from "../../gateway/gateway.ts";
import type { Configuration } from "../configuration.ts";
import { followGatewayFirewall } from "../firewall.ts";
import type { Member } from "../fleet-process.ts";
import { explainListenError, fingerprintOf, readIdentity, urlOf } from "../listening.ts";

export function startGateway(member: Member, configuration: Configuration, workerCount = 1): Gateway {
  const { name, folder, mesh, outbox, registry, tracer, life } = member;
  const denyFile = life.settings.denyFile as string;
  const unreadiness = (): ReturnType<Member["unreadiness"]> => member.unreadiness();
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
      log: life.log,
      unreadiness,
    },
    life.settings,
  );
  life.onStop(() => gateway.close());
  tracer.courier = gateway.postSpans;
  life.onStop(() => tracer.flush());
  life.onSettings((settings) => gateway.configure(settings));
  member.add({
    tier: "gateway",
    load: () => gateway.load,
    warnings: () => gateway.warnings,
    unreadiness: () => gateway.unfitness(),
  });
  followGatewayFirewall(member, configuration.replica);
  return gateway;
}

/** Opens the gateway's port, and resolves with its URL. */
export async function openToCallers(member: Member, gateway: Gateway, port?: number): Promise<string> {
  const { life } = member;
  const { tls } = life.settings;
  const listen = { ...life.settings.listen, port: port ?? life.settings.listen.port };
  const identity = readIdentity(tls.gateway);
  const url = urlOf(await gateway.listen(listen, identity).catch(explainListenError("listen", listen)), identity);
  let fingerprint = fingerprintOf(identity);
  life.onStop(() => gateway.drain());
  life.onSettings((settings) => {
    const renewed = readIdentity(settings.tls.gateway);
    if (!renewed) return;
    gateway.renewCertificate(renewed);
    fingerprint = fingerprintOf(renewed);
  });
  member.add({ url, details: () => ({ proxy: { url, fingerprint } }) });
  return url;
}
