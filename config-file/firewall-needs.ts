import { getServers } from "node:dns";
import { isIP } from "node:net";
import type { Needs, Opening } from "../firewall/needs.ts";
import { parseServer } from "../mesh/nats/servers.ts";
import { FirewallSettings, parseDestination } from "../proto/config/firewall.ts";
import type { Settings } from "../proto/config/settings.ts";
import type { FirewallRole } from "../proto/fleet/report.ts";
import { type Endpoint, parseEndpoint, withoutBrackets } from "../proto/http.ts";

export function firewallSettingsOf({ firewall }: Settings): FirewallSettings {
  return firewall ?? FirewallSettings.parse({});
}

/** What processes with these settings dial, other than public addresses. */
export function needsOf(settings: Settings, used: readonly string[], ofTemplates: readonly string[] = []): Needs {
  const { dns, nats, parentProxy, listen, admin } = settings;
  const firewall = firewallSettingsOf(settings);
  const resolvers = (dns?.servers?.length ? dns.servers : getServers()).map(nameServerAt);
  const natsServers = (nats.servers ?? []).flatMap((list) => list.split(",")).map((url) => parseServer(url, {}));
  const open = (role: FirewallRole, purpose: Opening["purpose"], at: readonly (Endpoint | undefined)[]): Opening[] =>
    at.flatMap((one) => (one?.port ? { role, purpose, host: one.host, port: one.port } : []));
  const openings = [
    ...(["gateway", "node"] as const).flatMap((role) => [
      ...open(role, "resolver", resolvers),
      ...open(role, "NATS server", natsServers),
      // For the relay of a module with a network grant, which under `pcx up` is the gateway's user too.
      ...open(role, "gateway", [listen]),
      ...open(role, "listed destination", (firewall.reach[role] ?? []).map(parseDestination)),
    ]),
    ...open("gateway", "parent proxy", [parentProxy && endpointOf(new URL(parentProxy.url))]),
    // With no NATS it is `pcx up`, whose user also runs the commands.
    ...open("gateway", "admin listener", natsServers.length === 0 ? [admin] : []),
  ];
  return {
    openings,
    usedRanges: [...new Set(used)],
    standingRanges: [...new Set([...(firewall.private ?? []), ...ofTemplates])],
    deniedRanges: settings.denyRanges,
  };
}

function nameServerAt(server: string): Endpoint | undefined {
  return isIP(server) ? { host: server, port: 53 } : parseEndpoint(server);
}

function endpointOf({ protocol, hostname, port }: URL): Endpoint {
  return { host: withoutBrackets(hostname), port: Number(port || (protocol === "https:" ? 443 : 80)) };
}
