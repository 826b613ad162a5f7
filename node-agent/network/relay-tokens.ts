import { LRUCache } from "lru-cache";
import { decodeJson } from "../../mesh/format.ts";
import type { WireRequest } from "../../module-rpc/server.ts";
import type { Named } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { RELAY_TOKEN_REQUEST, type RelayTokenResponse } from "../../proto/module/relay.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import type { RelaySource } from "./relay.ts";

const MAX_CACHED_TOKENS = 4096;

function keyOf({ workspace, name }: Named): string {
  return `${workspace}/${name}`;
}

/** The relay tokens of a node's modules. One can be renewed only while a call is open, and no module ever sees it. */
export class RelayTokens {
  /** The fleet's CA, as a host last gave it. */
  ca: string | undefined;
  readonly #openRequests = new Map<string, Set<WireRequest>>();
  readonly #held = new LRUCache<string, RelayTokenResponse>({ max: MAX_CACHED_TOKENS });

  /** Runs a request's work, during which its channel leads to a host. */
  during<T>(spec: ModuleSpec, request: WireRequest, work: () => Promise<T>): Promise<T> {
    return spec.relay ? this.#attend(spec, request, work) : work();
  }

  sourceFor(module: Named): RelaySource {
    return {
      name: `the node of module ${module.name}`,
      current: async (renew) => {
        const answer = await this.current(module, { renew });
        if (answer) return answer;
        throw new PcxError("denied", `denied: module ${module.name} has the network only while it is being called`);
      },
    };
  }

  /** Renewed halfway to its expiry. `renew` is for when none of its gateways answered. */
  async current(module: Named, { renew = false } = {}): Promise<RelayTokenResponse | undefined> {
    const key = keyOf(module);
    const held = this.#held.get(key);
    if (held && !renew && this.#held.getRemainingTTL(key) > held.validForMs / 2) return held;
    for (const request of this.#openRequests.get(key) ?? []) {
      // That call may end before the host answers.
      const bytes = await request.callback(Buffer.from(RELAY_TOKEN_REQUEST)).catch(() => undefined);
      if (!bytes) continue;
      const answer = decodeJson(bytes) as RelayTokenResponse;
      this.ca = answer.ca ?? this.ca;
      this.#held.set(key, answer, { ttl: answer.validForMs });
      break;
    }
    return this.#held.get(key);
  }

  async #attend<T>(module: ModuleSpec, request: WireRequest, work: () => Promise<T>): Promise<T> {
    const key = keyOf(module);
    const open = this.#openRequests.get(key) ?? new Set();
    this.#openRequests.set(key, open.add(request));
    try {
      // Now, so that what the module sends just after its reply is still let through.
      await this.current(module, { renew: module.trustsCa && this.ca === undefined });
      return await work();
    } finally {
      open.delete(request);
      if (open.size === 0) this.#openRequests.delete(key);
    }
  }
}
