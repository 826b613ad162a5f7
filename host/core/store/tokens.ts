import { openConnectionSecret } from "../../../access/connection-secret.ts";
import { fetchedKeyOf, resolveSecret, type StoredSecrets } from "../../../access/fetched-secrets.ts";
import { keyIdOf } from "../../../access/keyring.ts";
import { tokensBinding, tokensKeyOf } from "../../../access/obtained-tokens.ts";
import { unlessRaced } from "../../../mesh/compare-and-set.ts";
import type { State, Versioned } from "../../../mesh/mesh.ts";
import { everyPage } from "../../../mesh/state-pages.ts";
import type { ConnectionSecret } from "../../../proto/config/connection.ts";
import type { ConnectionDocument } from "../../../proto/config/documents.ts";
import { concurrently } from "./concurrently.ts";
import type { Store } from "./store.ts";

const PAGE = 10_000;

/** Of what gateways have obtained, deletes what no connection uses, and moves the rest to the key. */
export async function sweepTokens(state: State, store: Store): Promise<void> {
  for await (const page of everyPage(state, "tokens", { limit: PAGE })) {
    // After the listing, so that the connection of every value in it is known here.
    await store.replica.catchUp();
    // A store with values and no commit is being restored.
    if (store.replica.sequence === 0) return;
    const referring = store.documents.list("connection").filter(({ references }) => references);
    const fetchedKeys = new Set(referring.map((each) => fetchedKeyOf(each, secretOf(store, each))));
    await concurrently(page, async (stored) => {
      const isUsed = fetchedKeys.has(stored.key) || (await holdsTokensInUse(state, store, stored.key));
      await (isUsed ? reseal(state, store, stored) : state.delete("tokens", stored.key));
    });
  }
}

/** What gateways have fetched for a connection's references. */
export async function readFetched(state: State, store: Store, connection: ConnectionDocument): Promise<StoredSecrets> {
  const key = fetchedKeyOf(connection, secretOf(store, connection));
  const stored = await state.get("tokens", key);
  return stored ? (store.keyring.open(tokensBinding(key), stored.value) as StoredSecrets) : {};
}

function secretOf({ keyring, replica }: Store, connection: ConnectionDocument): ConnectionSecret {
  return openConnectionSecret(connection, keyring, replica);
}

async function holdsTokensInUse(state: State, store: Store, key: string): Promise<boolean> {
  const connection = store.documents.get("connection", ...key.split("/", 2));
  if (!connection) return false;
  const secret = secretOf(store, connection);
  if (!connection.references) return tokensKeyOf(connection, secret.auth) === key;
  const { fetched } = await readFetched(state, store, connection);
  // With no values there is no telling, and a rotated refresh token cannot be had again.
  return !fetched || tokensKeyOf(connection, resolveSecret(connection, secret, fetched.values).auth) === key;
}

async function reseal(state: State, store: Store, { key, value, revision }: Versioned): Promise<void> {
  const { documents, keyring } = store;
  const keyId = documents.get("secrets-key")?.id;
  if (keyId === undefined || keyIdOf(value) === keyId) return;
  const binding = tokensBinding(key);
  const resealed = keyring.seal(keyId, binding, keyring.open(binding, value));
  if (await unlessRaced(state.put("tokens", key, resealed, revision))) return;
  const newer = await state.get("tokens", key);
  if (newer) await reseal(state, store, newer);
}
