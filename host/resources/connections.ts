import { bindingOf, openConnectionSecret } from "../../access/connection-secret.ts";
import { keyIdOf } from "../../access/keyring.ts";
import type { Connection, ConnectionPatch, SecretInfo } from "../../proto/api.ts";
import { type Auth, ConnectionSpec } from "../../proto/connection.ts";
import type { ConnectionDocument, Documents, Named, Owner } from "../../proto/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { parse } from "../../proto/mistakes.ts";
import { asWritten } from "../../proto/models.ts";
import { sealedAt } from "../store/secrets.ts";
import type { Store } from "../store/store.ts";
import type { Transaction } from "../store/transaction.ts";
import { editable, standingOf, type Target, withPatch } from "./standing.ts";

const WrittenConnection = asWritten(ConnectionSpec);

export function viewOfConnection(documents: Documents, document: ConnectionDocument): Connection {
  const { secret: _, ...shown } = document;
  return { ...shown, ...standingOf(documents, "connection", document) };
}

export function putConnection(transaction: Transaction, named: Named, spec: ConnectionSpec, owner: Owner): void {
  const { workspace, name } = named;
  const { auth, headers, tls, ...plain } = spec;
  const hidden = withPatch({}, { auth, headers, tlsKey: tls?.key });
  const storedId = transaction.documents.get("connection", workspace, name)?.secret;
  const binding = bindingOf({ workspace, name, url: spec.url });
  const secret = Object.keys(hidden).length > 0 ? transaction.sealUnlessSame(binding, hidden, storedId) : undefined;
  const document = {
    workspace,
    name,
    owner,
    ...plain,
    auth: auth && { type: auth.type, name: "name" in auth ? auth.name : undefined },
    headers: headers && Object.keys(headers),
    tls: tls && { ca: tls.ca, cert: tls.cert },
    secret,
  };
  transaction.put("connection", [workspace, name], document, secret);
}

export function updateConnection(transaction: Transaction, target: Target, patch: ConnectionPatch): void {
  const stored = editable(transaction.documents, "connection", target);
  const { workspace, name, owner, secret: _, ...shape } = stored;
  const keepsSecret =
    (["auth", "headers"] as const).some((part) => stored[part] && patch[part] === undefined) ||
    (stored.tls?.cert !== undefined && patch.tls === undefined);
  if (keepsSecret && bindingOf(stored) !== bindingOf({ ...stored, url: patch.url ?? stored.url })) {
    throw new PcxError(
      "invalid",
      `the secret of connection ${name} is bound to its present origin; give auth, headers and tls again with the new url`,
    );
  }
  const { tlsKey, ...secret } = keepsSecret
    ? openConnectionSecret(stored, transaction.keyring, transaction.replica)
    : {};
  const tls = tlsKey ? { ...shape.tls, key: tlsKey } : shape.tls;
  putConnection(
    transaction,
    { workspace, name },
    parse(WrittenConnection, withPatch({ ...shape, ...secret, tls }, patch)),
    owner,
  );
}

/** Replaces the token or password, and keeps all else. */
export function setSecret(transaction: Transaction, target: Target, value: string): void {
  const stored = editable(transaction.documents, "connection", target);
  const { auth } = openConnectionSecret(stored, transaction.keyring, transaction.replica);
  if (!auth)
    throw new PcxError("invalid", `connection ${target.name} has no auth; give it one with \`pcx connection update\``);
  updateConnection(transaction, target, { auth: { ...auth, [mainSecretOf(auth)]: value } });
}

function mainSecretOf(auth: Auth): string {
  if (auth.type === "oauth2") return auth.refreshToken === undefined ? "clientSecret" : "refreshToken";
  const byType: Record<string, string> = { basic: "password", aws: "secretAccessKey", "github-app": "privateKey" };
  return byType[auth.type] ?? "token";
}

export function listSecrets({ documents, replica }: Store, workspace: string): SecretInfo[] {
  return documents.list("connection", workspace).flatMap(({ name, auth, owner, secret: id }) => {
    if (id === undefined) return [];
    const sealed = replica.secret(id);
    const about = { id, workspace, connection: name, type: auth?.type, owner };
    return { ...about, sealedAt: new Date(sealedAt(id)).toISOString(), keyId: sealed && keyIdOf(sealed) };
  });
}
