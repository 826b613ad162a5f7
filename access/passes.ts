import type { Documents, Named } from "../proto/config/documents.ts";
import { MINUTE } from "../proto/units.ts";
import { type Keyring, keyIdOf } from "./keyring.ts";

export const PASS_LIFE_MS = MINUTE;
const BINDING = "pass of a relay";

/** Lets one node send requests as one module, for a short time. It holds no rights: a gateway looks those up. */
export interface Pass extends Named {
  /** Left out for the node that is in the host's own process. */
  readonly node?: string | undefined;
  readonly expiresAt: number;
}

/** Sealed with the key that hosts and gateways have, and no node has. */
export function sealPass(pass: Pass, keyring: Keyring, documents: Documents): string {
  return keyring.seal(documents.get("secrets-key")?.id ?? keyring.newest, BINDING, pass).toString("hex");
}

/** Undefined for one that no host sealed. */
export function openPass(text: string, keyring: Keyring, documents: Documents): Pass | undefined {
  const sealed = Buffer.from(text, "hex");
  // Any other id would have the key file read again, at a stranger's word.
  if (![...keyring.ids, documents.get("secrets-key")?.id].includes(keyIdOf(sealed))) return undefined;
  try {
    return keyring.open(BINDING, sealed) as Pass;
  } catch {
    return undefined;
  }
}
