import { type ConnectionSecret, originOf } from "../proto/config/connection.ts";
import { EMPTY_SCOPE, emptyScopesOf } from "../proto/config/credentials.ts";
import type { ConnectionDocument, Named } from "../proto/config/documents.ts";
import { PcxError } from "../proto/failure.ts";
import type { Keyring } from "./keyring.ts";

/** Ties a secret to one connection and its origin, so that editing the URL cannot send the key somewhere new. */
export function bindingOf({ workspace, name, url }: Named & { readonly url: string }): string {
  return `connection ${workspace}/${name} at ${originOf(url)}`;
}

/** For a login under way, which any change of the connection's origin or secret ends. */
export function loginBinding(connection: ConnectionDocument): string {
  return `a login to ${bindingOf(connection)} with ${connection.secret ?? "no secret"}`;
}

export function openConnectionSecret(
  connection: ConnectionDocument,
  keyring: Keyring,
  store: { secret(id: string): Uint8Array | undefined },
): ConnectionSecret {
  if (connection.secret === undefined) return {};
  const sealed = store.secret(connection.secret);
  if (!sealed)
    throw new PcxError("unavailable", `the secret of connection ${connection.name} is missing; set it again`);
  return keyring.open(bindingOf(connection), sealed) as ConnectionSecret;
}

/** For sending. Format 1 may hold an empty scope, and tokens that it obtained with every right. */
export function openUsableSecret(...args: Parameters<typeof openConnectionSecret>): ConnectionSecret {
  const secret = openConnectionSecret(...args);
  const [empty] = emptyScopesOf(secret.auth);
  if (empty) throw new PcxError("unavailable", `auth.${empty} of connection ${args[0].name} ${EMPTY_SCOPE}`);
  return secret;
}
