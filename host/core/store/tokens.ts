import { openConnectionSecret } from "../../../access/connection-secret.ts";
import { keyIdOf } from "../../../access/keyring.ts";
import { tokensBinding, tokensKeyOf } from "../../../access/obtained-tokens.ts";
import type { State, Versioned } from "../../../mesh/mesh.ts";
import { hasCode } from "../../../proto/failure.ts";
import { concurrently } from "./concurrently.ts";
import type { Store } from "./store.ts";

const PAGE = 10_000;

/** Of the tokens that gateways have obtained, deletes those that no connection uses, and moves the rest to the key. */
export async function sweepTokens(state: State, store: Store): Promise<void> {
  for (let after: string | undefined; ; ) {
    const page = await state.list("tokens", { after, limit: PAGE });
    // After the listing, so that the connection of every value in it is known here.
    await store.replica.catchUp();
    // A store with values and no commit is being restored.
    if (page.length === 0 || store.replica.sequence === 0) return;
    await concurrently(page, (stored) => sweepToken(state, store, stored));
    after = page.at(-1)?.key;
  }
}

async function sweepToken(state: State, store: Store, { key, value, revision }: Versioned): Promise<void> {
  const { documents, keyring, replica } = store;
  const connection = documents.get("connection", ...key.split("/", 2));
  if (!connection || tokensKeyOf(connection, openConnectionSecret(connection, keyring, replica).auth) !== key)
    return state.delete("tokens", key);
  const keyId = documents.get("secrets-key")?.id;
  if (keyId === undefined || keyIdOf(value) === keyId) return;
  const binding = tokensBinding(key);
  try {
    await state.put("tokens", key, keyring.seal(keyId, binding, keyring.open(binding, value)), revision);
  } catch (error) {
    if (!hasCode(error, "conflict")) throw error;
    const newer = await state.get("tokens", key);
    if (newer) await sweepToken(state, store, newer);
  }
}
