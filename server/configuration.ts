import { join } from "node:path";
import { Keyring } from "../access/keyring.ts";
import { onFileChange } from "../files/text-file.ts";
import { Fleet } from "../mesh/presence.ts";
import { openReplica, type Replica } from "../mesh/replica.ts";
import { whenDescriptorsAreFree } from "../platform/descriptors.ts";
import { Documents } from "../proto/config/documents.ts";
import { type Failure, failureOf, messageOf } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import { gauge, type Member } from "./fleet-process.ts";

/** What hosts and gateways hold and nodes do not: the configuration, the key to its secrets, and a view of the fleet. */
export interface Configuration {
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly fleet: Fleet;
}

export async function followConfiguration(member: Member): Promise<Replica> {
  const { folder, mesh, life } = member;
  const replica = await openReplica({ folder: join(folder, "replica"), mesh, log: life.log });
  life.onStop(() => replica.close());
  const staleMs = (): number => Date.now() - replica.currentAt;
  member.add({ details: () => ({ replica: { sequence: replica.sequence, staleMs: staleMs() } }) });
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
export function unlockConfiguration(member: Member, replica: Replica, keyFile: string): Configuration {
  const { life, mesh } = member;
  const keyring = new Keyring(keyFile);
  const documents = new Documents(replica);
  const requireKey = (): void => keyring.require(documents.get("secrets-key")?.id ?? keyring.newest);
  requireKey();

  let lack: Failure | undefined;
  const recheck = (): void => {
    const earlier = lack;
    try {
      requireKey();
      lack = undefined;
    } catch (error) {
      lack = failureOf(error);
      if (!earlier) life.log.error(lack.detail);
    }
  };
  const reread = async (): Promise<void> => {
    await whenDescriptorsAreFree();
    try {
      keyring.reread();
    } catch (error) {
      life.log.error(`the keys already read stay in use: ${messageOf(error)}`);
    }
    recheck();
  };
  life.onStop(replica.onChange(recheck));
  life.onStop(onFileChange(keyFile, reread));
  member.add({ unreadiness: () => lack, details: () => ({ keys: keyring.ids }) });

  const fleet = new Fleet(mesh);
  life.onStop(fleet.close);
  return { replica, keyring, fleet };
}
