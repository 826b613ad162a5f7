import { randomInt } from "node:crypto";
import { unlessRaced } from "../../../mesh/compare-and-set.ts";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import { everyPage } from "../../../mesh/state-pages.ts";
import type { Send } from "../../../module-rpc/client.ts";
import { hasCode } from "../../../proto/failure.ts";

const BUCKET = "sessions";
const PREFIX = "gateway/";
const SWEEP_PAGE = 1000;

/**
 * Sends the requests of one key to one gateway for as long as that is ready. The choice is stored, so every host makes
 * the same, and a gateway that joins takes none away.
 */
export class GatewayAffinity {
  readonly #mesh: Mesh;
  readonly #fleet: Fleet;

  constructor(mesh: Mesh, fleet: Fleet) {
    this.#mesh = mesh;
    this.#fleet = fleet;
  }

  senderFor(key: string): Send {
    return async (body, options) => {
      const gone: string[] = [];
      for (;;) {
        const name = await this.#gatewayFor(PREFIX + key, gone);
        try {
          return await this.#mesh.requests.send({ tier: "gateway", name }, body, options);
        } catch (error) {
          // That code is the mesh's own: no gateway saw the request.
          if (name === undefined || !hasCode(error, "unavailable")) throw error;
          gone.push(name);
        }
      }
    };
  }

  /** Forgets the choices of gateways that the fleet has forgotten. */
  async sweep(): Promise<void> {
    const { state } = this.#mesh;
    for await (const page of everyPage(state, BUCKET, { prefix: PREFIX, limit: SWEEP_PAGE })) {
      const known = new Set(this.#fleet.all().map(({ name }) => name));
      for (const { key, value, revision } of page)
        if (!known.has(decodeJson<string>(value))) await unlessRaced(state.delete(BUCKET, key, revision));
    }
  }

  /** Undefined if no gateway is known to be ready, and any must do. */
  async #gatewayFor(key: string, gone: readonly string[]): Promise<string | undefined> {
    const { state } = this.#mesh;
    for (;;) {
      const stored = await state.get(BUCKET, key);
      const chosen = stored && decodeJson<string>(stored.value);
      // It may be this host that has not been listening.
      if (chosen && !gone.includes(chosen) && !this.#readyGateways(gone).includes(chosen)) await this.#fleet.probe();
      const ready = this.#readyGateways(gone);
      if (chosen && ready.includes(chosen)) return chosen;
      if (ready.length === 0) return undefined;
      const name = ready[randomInt(ready.length)] as string;
      if (await unlessRaced(state.put(BUCKET, key, encodeJson(name), stored?.revision ?? 0))) return name;
    }
  }

  #readyGateways(except: readonly string[]): string[] {
    const gateways = this.#fleet.live().filter(({ report }) => report.tiers.includes("gateway") && report.ready);
    return gateways.map(({ name }) => name).filter((name) => !except.includes(name));
  }
}
