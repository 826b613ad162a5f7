import { RELAY_TOKEN_LIFE_MS, sealRelayToken } from "../../../access/relay-token.ts";
import { encodeJson } from "../../../mesh/format.ts";
import { gatewaysFor } from "../../../mesh/gateway-addresses.ts";
import type { SendOptions } from "../../../mesh/mesh.ts";
import type { Fleet, Heartbeat } from "../../../mesh/presence.ts";
import { trustedCertificates } from "../../../proto/config/ca.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { RELAY_TOKEN_REQUEST, type RelayTokenResponse } from "../../../proto/module/relay.ts";
import type { FleetCa } from "../store/ca.ts";
import type { Store } from "../store/store.ts";

const QUESTION = Buffer.from(RELAY_TOKEN_REQUEST);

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
    const reports = this.#fleet.live().map(({ report }) => report);
    const gateways = gatewaysFor(reports, { addresses: node.report.addresses });
    return { pass, validForMs: RELAY_TOKEN_LIFE_MS, gateways, ca };
  }
}
