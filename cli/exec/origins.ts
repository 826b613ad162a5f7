import { isIP } from "node:net";
import { type Endpoint, formatEndpoint, portOf, withoutBrackets } from "../../proto/http.ts";
import { RELAY } from "../../proto/module/relay.ts";

export interface StandIns {
  readonly listeners: readonly (Endpoint & { readonly origin: URL })[];
  /** For the sandbox's /etc/hosts. */
  readonly addresses: ReadonlyMap<string, string>;
}

/**
 * Gives each origin a listener on the sandbox's loopback, which leads to the gateway. That serves programs that ignore
 * the proxy variables, as Node 20's `fetch` does, and upstreams on localhost, which `NO_PROXY` names.
 */
export function standInsFor(origins: readonly string[]): StandIns {
  const addresses = new Map<string, string>();
  const listeners = new Map<string, StandIns["listeners"][number]>();
  for (const origin of origins.map((text) => new URL(text))) {
    const name = origin.hostname;
    const isNamed = name !== "localhost" && !isIP(withoutBrackets(name));
    if (isNamed && !addresses.has(name)) addresses.set(name, `127.0.74.${addresses.size + 1}`);
    const host = addresses.get(name) ?? name.replace("localhost", "127.0.0.1");
    const endpoint = { host, port: portOf(origin) };
    const isFree = host.startsWith("127.") && host !== RELAY.host && !listeners.has(formatEndpoint(endpoint));
    if (isFree) listeners.set(formatEndpoint(endpoint), { ...endpoint, origin });
  }
  return { listeners: [...listeners.values()], addresses };
}
