import { isDeepStrictEqual } from "node:util";
import { RELAY_TOKEN_LIFE_MS, sealRelayToken } from "../../../access/relay-token.ts";
import { encodeJson } from "../../../mesh/format.ts";
import type { SendOptions } from "../../../mesh/mesh.ts";
import type { Fleet, Heartbeat } from "../../../mesh/presence.ts";
import { classify } from "../../../netguard/classify.ts";
import { trustedCertificates } from "../../../proto/config/ca.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { formatEndpoint, withoutBrackets } from "../../../proto/http.ts";
import { type GatewayAddress, RELAY_TOKEN_REQUEST, type RelayTokenResponse } from "../../../proto/module/relay.ts";
import type { FleetCa } from "../store/ca.ts";
import type { Store } from "../store/store.ts";

const QUESTION = Buffer.from(RELAY_TOKEN_REQUEST);
const MAX_OFFERED_ADDRESSES = 16;

/** Issues relay tokens on a call's own channel, so a node gets one only for a module whose call it has been given. */
export class RelayTokenIssuer {
  readonly #store: Store;
  readonly #fleet: Fleet;
  readonly #ca: FleetCa;

  constructor(store: Store, fleet: Fleet, ca: FleetCa) {
    this.#store = store;
    this.#fleet = fleet;
    this.#ca = ca;
  }

  /** The same options, for a request on which the node may also ask for a relay token. */
  withTokenRequests(module: Named, node: Heartbeat, options: SendOptions): SendOptions {
    return {
      ...options,
      onCallback: async (body, signal) => {
        if (QUESTION.equals(body)) return encodeJson(await this.#issue(module, node));
        if (options.onCallback) return options.onCallback(body, signal);
        throw new PcxError("invalid", "a node may ask only for a relay token during this request");
      },
    };
  }

  async #issue({ workspace, name }: Named, node: Heartbeat): Promise<RelayTokenResponse> {
    const { keyring, documents } = this.#store;
    const hasConnections = Boolean(documents.get("module", workspace, name)?.connections?.length);
    const ca = hasConnections ? trustedCertificates(await this.#ca.get()) : undefined;
    const boundTo = node.report.tiers.includes("host") ? undefined : node.name;
    const pass = sealRelayToken(
      { workspace, name, node: boundTo, expiresAt: Date.now() + RELAY_TOKEN_LIFE_MS },
      keyring,
      documents,
    );
    const gateways = this.#fleet
      .live()
      .map((gateway) => ({ gateway, order: Math.random() }))
      .sort((a, b) => a.order - b.order)
      .flatMap(({ gateway }) => addressesOf(gateway, node));
    return { pass, validForMs: RELAY_TOKEN_LIFE_MS, gateways: gateways.slice(0, MAX_OFFERED_ADDRESSES), ca };
  }
}

/** Never one that would lead the node to another program on its own machine. */
export function addressesOf({ report: gateway }: Heartbeat, { report: node }: Heartbeat): GatewayAddress[] {
  const { proxy, ready, addresses } = gateway;
  if (!proxy || !ready) return [];
  const { protocol, hostname, port } = new URL(proxy.url);
  const bound = withoutBrackets(hostname);
  const loopback = { "0.0.0.0": "127.0.0.1", "::": "::1" }[bound];
  const isElsewhere = (address: string): boolean =>
    !node.addresses.includes(address) && !["loopback", "link-local"].includes(classify(address).kind);
  const isHere = isDeepStrictEqual(addresses, node.addresses);
  const hosts = isHere ? [loopback ?? bound] : (loopback ? addresses : [bound]).filter(isElsewhere);
  const portNumber = Number(port || (protocol === "https:" ? 443 : 80));
  return hosts.map((host) => ({ ...proxy, url: `${protocol}//${formatEndpoint({ host, port: portNumber })}` }));
}
