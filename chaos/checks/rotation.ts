/** A key in a secret manager can be replaced while it is in use. */
import { QUIET_AFTER_FAILURE_MS } from "../../gateway/secret-managers/secret-source.ts";
import { SECOND } from "../../proto/units.ts";
import type { Vault } from "../fleet/vault.ts";
import type { History } from "../history.ts";
import { failuresIn, seconds } from "./availability.ts";
import { type Verdict, verdict } from "./verdict.ts";

/** A refresh, and then the 20 s for which a write to NATS can be in doubt, or the 15 s of a dead gateway's lease. */
const IN_USE_WITHIN_MS = 25 * SECOND;

/** For each request with an old key: how long its gateway had been able to fetch the next. */
export function staleUses({ uses, storedAt }: Vault, { machineFaults }: History): { gateway: string; ms: number }[] {
  return uses.flatMap(({ gateway, version, at }) => {
    const outages = machineFaults.filter(
      ({ machine, state, from }) => machine === gateway && ["down", "starved"].includes(state) && from <= at,
    );
    const ms = at - Math.max(storedAt[version + 1] ?? Infinity, ...outages.map(({ to }) => to));
    return ms > 0 ? { gateway, ms } : [];
  });
}

export function keyRotated(vault: Vault, history: History): Verdict {
  const { keyed } = history.attempts;
  // With no descriptor, a gateway may have failed to reach the manager.
  const fair = keyed.filter(
    ({ gateway, from, to, failure }) =>
      failure !== "status 401" || !history.was(gateway, "starved", { from: from - QUIET_AFTER_FAILURE_MS, to }),
  );
  const late = staleUses(vault, history).filter(({ ms }) => ms > IN_USE_WITHIN_MS);
  return verdict(
    `a rotated key fails no request, and is in use within ${IN_USE_WITHIN_MS / SECOND} s`,
    { requests: keyed.length, rotations: vault.storedAt.length - 1, "revoked keys sent": vault.refused },
    [...failuresIn(fair, history), ...late.map(({ gateway, ms }) => `${gateway} sent an old key after ${seconds(ms)}`)],
  );
}
