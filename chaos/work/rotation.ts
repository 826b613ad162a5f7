/** A key that a secret manager holds, and that is replaced over and over while it is in use. */
import { SECOND } from "../../proto/units.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { type Name, TIERS } from "../fleet/names.ts";
import type { Vault } from "../fleet/vault.ts";

const KEEP_KEY_MS = 2 * SECOND;

export async function useRotatingKey(fleet: Fleet, gateway: Name): Promise<void> {
  const { status } = await fleet.get(gateway, `/c/rotating/${gateway}`);
  if (status !== 200) throw new Error(`status ${status}`);
}

/**
 * Once every gateway has used the key for a while. Every other time the old key is revoked at once, so that a 401 must
 * prompt the look. Otherwise it stays valid, and only `refresh` can bring the new one.
 */
export function rotateIfDue(vault: Vault): void {
  const isSettledAt = (name: Name): boolean =>
    vault.uses.findLast(({ gateway, at }) => gateway === name && at < Date.now() - KEEP_KEY_MS)?.version ===
    vault.version;
  if (TIERS.gateway.every(isSettledAt)) vault.rotate({ revokesOlder: vault.version % 2 === 0 });
}
