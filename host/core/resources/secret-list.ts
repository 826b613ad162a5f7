import pMap from "p-map";
import { keyIdOf } from "../../../access/keyring.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { SecretInfo } from "../../../proto/api/admin.ts";
import { sealedAt } from "../store/secrets.ts";
import type { Store } from "../store/store.ts";
import { readFetched } from "../store/tokens.ts";

const READS_AT_ONCE = 16;

const timeOf = (ms: number | undefined): string | undefined =>
  ms === undefined ? undefined : new Date(ms).toISOString();

export function listSecrets(store: Store, state: State, workspace: string): Promise<SecretInfo[]> {
  const connections = store.documents.list("connection", workspace).filter(({ secret }) => secret !== undefined);
  return pMap(
    connections,
    async (connection) => {
      const { name, auth, owner, references } = connection;
      const id = connection.secret as string;
      const sealed = store.replica.secret(id);
      const { fetched, attempt } = references && sealed ? await readFetched(state, store, connection) : {};
      return {
        ...{ id, workspace, connection: name, type: auth?.type, owner, references },
        sealedAt: new Date(sealedAt(id)).toISOString(),
        keyId: sealed && keyIdOf(sealed),
        fetchedAt: timeOf(fetched?.fetchedAt),
        changedAt: timeOf(fetched?.changedAt),
        failure: attempt?.failure?.detail,
      };
    },
    { concurrency: READS_AT_ONCE },
  );
}
