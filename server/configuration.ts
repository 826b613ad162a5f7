import { join } from "node:path";
import { Keyring } from "../access/keyring.ts";
import { onFileChange } from "../files/text-file.ts";
import { Fleet } from "../mesh/presence.ts";
import { openReplica, type Replica } from "../mesh/replica.ts";
import { whenDescriptorsAreFree } from "../platform/descriptors.ts";
import { Documents } from "../proto/config/documents.ts";
import { type Failure, failureOf, messageOf } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import { gauge, type Instance } from "./instance.ts";

/** What hosts and gateways hold and nodes do not: the configuration, the key to its secrets, and a view of the fleet. */
export interface Configuration {
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly fleet: Fleet;
}

export async function followConfiguration(instance: Instance): Promise<Replica> {
  const { folder, mesh, lifecycle } = instance;
  const replica = await openReplica({ folder: join(folder, "replica"), mesh, log: lifecycle.log });
  lifecycle.onStop(() => replica.close());
  const staleMs = (): number => Date.now() - replica.currentAt;
  instance.add({ details: () => ({ replica: { sequence: replica.sequence, staleMs: staleMs() } }) });
  gauge("pcx_replica_sequence", "The last commit that this process has applied.", () => replica.sequence, "min");
  gauge(
    "pcx_replica_stale_seconds",
    "Since this process last knew that it was current.",
    () => staleMs() / SECOND,
    "max",
  );
  return replica;
}

/** Fails unless the key file opens the store's secrets. Call once the replica has caught up. */
export function unlockConfiguration(instance: Instance, replica: Replica, keyFile: string): Configuration {
  const { lifecycle, mesh } = instance;
  const keyring = new Keyring(keyFile);
  const documents = new Documents(replica);
  const requireKey = (): void => keyring.require(keyring.inUse(documents));
  requireKey();

  let lack: Failure | undefined;
  const recheck = (): void => {
    const earlier = lack;
    try {
      requireKey();
      lack = undefined;
    } catch (error) {
      lack = failureOf(error);
      if (!earlier) lifecycle.log.error(lack.detail);
    }
  };
  const reread = async (): Promise<void> => {
    await whenDescriptorsAreFree();
    try {
      keyring.reread();
    } catch (error) {
      lifecycle.log.error(`the keys already read stay in use: ${messageOf(error)}`);
    }
    recheck();
  };
  lifecycle.onStop(replica.onChange(recheck));
  lifecycle.onStop(onFileChange(keyFile, reread));
  instance.add({ whyNotReady: () => lack, details: () => ({ keys: keyring.ids }) });

  const fleet = new Fleet(mesh);
  lifecycle.onStop(fleet.close);
  return { replica, keyring, fleet };
}
