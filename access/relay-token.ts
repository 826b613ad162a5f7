import type { Documents, Named } from "../proto/config/documents.ts";
import { MINUTE } from "../proto/units.ts";
import type { Keyring } from "./keyring.ts";

export const RELAY_TOKEN_LIFE_MS = MINUTE;
/** Part of the seal, so hosts and gateways of every version must agree on it. */
const BINDING = "pass of a relay";

/** Lets one node send requests as one module, for a short time. It holds no rights: a gateway looks those up. */
export interface RelayToken extends Named {
  /** Left out for the node that is in the host's own process. */
  readonly node?: string | undefined;
  readonly expiresAt: number;
}

/** Sealed with the key that hosts and gateways have, and no node has. */
export function sealRelayToken(token: RelayToken, keyring: Keyring, documents: Documents): string {
  return keyring.seal(keyring.inUse(documents), BINDING, token).toString("hex");
}

/** Undefined for one that no host sealed. */
export function openRelayToken(text: string, keyring: Keyring, documents: Documents): RelayToken | undefined {
  const sealed = Buffer.from(text, "hex");
  if (!keyring.knowsKeyOf(sealed, documents)) return undefined;
  try {
    return keyring.open(BINDING, sealed) as RelayToken;
  } catch {
    return undefined;
  }
}
