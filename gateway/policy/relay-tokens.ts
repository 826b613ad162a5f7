import { LRUCache } from "lru-cache";
import type { TokenIdentity } from "../../access/directory.ts";
import type { Keyring } from "../../access/keyring.ts";
import { openRelayToken, type RelayToken } from "../../access/relay-token.ts";
import { Rights } from "../../access/rights.ts";
import type { Documents } from "../../proto/config/documents.ts";
import type { Endpoint } from "../../proto/http.ts";
import { callerNameOf, hasRelay } from "../../proto/module/relay.ts";
import { denied, type Fault } from "../http/fault.ts";
import type { Principal } from "./principal.ts";

export const MAX_CACHED_TOKENS = 10_000;
/** Then a colon and the node's name, in a mesh. */
const TOKEN_ID = "pass";

export function grantEnded(module: string): Fault {
  return denied("network grant", `module ${module} no longer has this grant, or may no longer run on that node`);
}

/** Says which module a relay speaks for, and what the configuration now lets that module reach. */
export class RelayTokens {
  readonly #keyring: Keyring;
  readonly #documents: Documents;
  readonly #known = new LRUCache<string, TokenIdentity>({ maxSize: MAX_CACHED_TOKENS, sizeCalculation: () => 1 });

  constructor(keyring: Keyring, documents: Documents) {
    this.#keyring = keyring;
    this.#documents = documents;
  }

  static isRelay({ tokenId }: Principal): boolean {
    return tokenId?.startsWith(TOKEN_ID) === true;
  }

  /** Undefined for a token that is forged or has expired. */
  identify(text: string): TokenIdentity | undefined {
    const identity = this.#known.get(text) ?? this.#open(text);
    return identity && identity.expiresAt > Date.now() ? identity : undefined;
  }

  forget(): void {
    this.#known.clear();
  }

  /** Why a relay's open request must end now, if it must. */
  whyRevoked(
    principal: Principal,
    connection: string | undefined,
    destination: Endpoint | undefined,
  ): Fault | undefined {
    const { workspace, module: name = "", tokenId } = principal;
    const { host = "", port = 0 } = destination ?? {};
    const node = tokenId === TOKEN_ID ? undefined : tokenId?.slice(TOKEN_ID.length + 1);
    const { caller, disabled } = this.#identityOf({ workspace, name, node, expiresAt: Infinity });
    const rights = new Rights(caller);
    const stands =
      connection === undefined
        ? rights.hosts.match(host, port) && !rights.denyHosts.match(host, port)
        : rights.pathsOn(connection);
    return stands && !disabled ? undefined : grantEnded(name);
  }

  #open(text: string): TokenIdentity | undefined {
    const pass = openRelayToken(text, this.#keyring, this.#documents);
    const identity = pass && this.#identityOf(pass);
    if (identity) this.#known.set(text, identity);
    return identity;
  }

  #identityOf({ workspace, name, node, expiresAt }: RelayToken): TokenIdentity {
    const module = this.#documents.get("module", workspace, name);
    const { grants, connections, denyHosts, labels = [], enabled = true } = module ?? {};
    const isPlaced =
      node === undefined || labels.every((label) => this.#documents.get("node", node)?.labels?.includes(label));
    const rights = { hosts: grants?.network, connections, denyHosts, private: module?.private, models: module?.models };
    return {
      caller: { workspace, name: callerNameOf(name), owner: "file", intercept: module?.intercept, ...rights },
      module: name,
      tokenId: node === undefined ? TOKEN_ID : `${TOKEN_ID}:${node}`,
      expiresAt,
      disabled: !(module && hasRelay(module) && enabled && isPlaced),
    };
  }
}
