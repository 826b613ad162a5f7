import type { Keyring } from "../../../access/keyring.ts";
import { BINDING_BY_KIND, type SealedKind } from "../../../access/secret-bindings.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { Transaction } from "./transaction.ts";

/** A process looks at its key file a few times a second, so a key that was just added may take a few of these. */
const ROLL_CALLS = 4;

/** The id of the last key in this host's file, once every live host and gateway has reported holding it. */
export async function keyHeldByAll(keyring: Keyring, fleet: Fleet): Promise<string> {
  keyring.reread();
  const keyId = keyring.newest;
  let lacking: string[] = [];
  for (let call = 1; call <= ROLL_CALLS; call++) {
    await fleet.probe();
    const holders = fleet.live().filter(({ report }) => report.tiers.some((tier) => tier !== "node"));
    // This host hears itself too, unless it is cut off.
    if (holders.length === 0) throw new PcxError("unavailable", "this host cannot hear the fleet; see `pcx status`");
    lacking = holders.filter(({ report }) => !report.keys?.includes(keyId)).map(({ name }) => name);
    if (lacking.length === 0) return keyId;
  }
  throw new PcxError(
    "conflict",
    `key ${keyId} is not in the key file of ${lacking.sort().join(", ")}, so nothing was changed; copy the file there`,
  );
}

/** Seals every secret again with this key. Returns how many there are. */
export function resealSecrets(transaction: Transaction, keyId: string): number {
  const { documents, keyring, replica } = transaction;
  if (documents.get("secrets-key")?.id === keyId) {
    throw new PcxError(
      "conflict",
      `the last key in ${keyring.path} already seals the secrets; add a new one with \`pcx key add\``,
    );
  }
  for (const [key, { value, secrets = [] }] of replica.entries("")) {
    const [kind, ...name] = key.split("/") as [SealedKind, ...string[]];
    for (const id of secrets) {
      const binding = BINDING_BY_KIND[kind]?.(value as never);
      if (!binding) throw new PcxError("unavailable", `${key} was written by a newer pcx; rotate through a newer host`);
      const sealed = replica.secret(id);
      if (!sealed) throw new PcxError("unavailable", `the secret of ${binding} is missing; set it again, then rotate`);
      const secret = transaction.seal(binding, keyring.open(binding, sealed), keyId);
      transaction.put(kind, name, { ...(value as object), secret } as never, secret);
    }
  }
  transaction.put("secrets-key", [], { id: keyId });
  return transaction.sealed.size;
}
