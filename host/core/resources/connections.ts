import { isDeepStrictEqual } from "node:util";
import { bindingOf, openConnectionSecret } from "../../../access/connection-secret.ts";
import type { Connection, ConnectionPatch } from "../../../proto/api/admin.ts";
import { type Auth, type ConnectionSpec, originOf, providerAt } from "../../../proto/config/connection.ts";
import type { ConnectionDocument, Documents, Named, Owner } from "../../../proto/config/documents.ts";
import { type Login, loginSettingsOf } from "../../../proto/config/login.ts";
import type { WorkspaceManifest } from "../../../proto/config/manifest.ts";
import { reservationsIn } from "../../../proto/config/reserved-connections.ts";
import { isReference, referencesIn } from "../../../proto/config/secret-reference.ts";
import {
  type ConnectionTemplate,
  type DeclaredConnection,
  Extension,
  joined,
  valueAt,
  WholeConnection,
} from "../../../proto/config/templates.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { defaultUrlOf } from "../../../proto/models/providers.ts";
import { parse } from "../../../proto/validation.ts";
import type { Transaction } from "../store/transaction.ts";
import { editable, type ResourceRef, stateOf, withPatch } from "./resource.ts";
import { extended, originsOf, putTemplate, storedTemplate } from "./templates.ts";

export function viewOfConnection(documents: Documents, document: ConnectionDocument): Connection {
  const { secret: _, ...shown } = document;
  return { ...shown, ...stateOf(documents, "connection", document) };
}

/** For the API. */
export function putConnection(transaction: Transaction, named: Named, declared: DeclaredConnection): void {
  if ("extends" in declared) {
    const template = storedTemplate(transaction, { ...named, name: declared.extends });
    write(transaction, named, extended(template, declared), "api", declared);
  } else write(transaction, named, declared, "api");
}

/** The file's templates and connections. Those that the API made from its templates follow them. */
export function declareConnections(transaction: Transaction, workspace: string, manifest: WorkspaceManifest): void {
  const { templates = {}, connections = {} } = manifest;
  const reservations = reservationsIn(manifest);
  const unchanged = new Set<string>();
  for (const [name, template] of Object.entries(templates)) {
    if (!putTemplate(transaction, { workspace, name }, template)) unchanged.add(name);
  }
  for (const [name, declared] of Object.entries(connections)) {
    if ("extends" in declared) {
      const spec = parse(WholeConnection, joined(templates[declared.extends] as ConnectionTemplate, declared));
      write(transaction, { workspace, name }, spec, "file", declared);
    } else write(transaction, { workspace, name }, { ...declared, reservedFor: reservations.get(name) }, "file");
  }
  for (const stored of transaction.documents.list("connection", workspace)) {
    if (
      stored.owner === "api" &&
      stored.extends &&
      !unchanged.has(stored.extends) &&
      !Object.hasOwn(connections, stored.name)
    )
      followTemplate(transaction, stored, templates[stored.extends]);
  }
}

function followTemplate(
  transaction: Transaction,
  stored: ConnectionDocument,
  template: ConnectionTemplate | undefined,
): void {
  const { own, auth } = openConnectionSecret(stored, transaction.keyring, transaction.replica);
  try {
    if (!template) throw new Error("the file no longer has that template");
    const spec = extended(template, own as Extension);
    const moves = !isDeepStrictEqual(originsOf(spec), originsOf({ url: stored.url, auth }));
    if (moves && secretPartsOf(own as Extension).length > 0)
      throw new Error("its secrets are bound to their present origins");
    write(transaction, stored, spec, "api", own as Extension);
  } catch (error) {
    const who = `connection ${stored.name} of workspace ${stored.workspace} extends ${stored.extends}`;
    throw new PcxError(
      "conflict",
      `${who}, and cannot follow this change: ${messageOf(error)}. Update or delete it first`,
    );
  }
}

function secretPartsOf(own: Extension): ("auth" | "headers" | "tls")[] {
  return (["auth", "headers", "tls"] as const).filter((part) => (part === "tls" ? own.tls?.key : own[part]));
}

/** An extension is stored whole, so that gateways need no templates, and with its `own` keys, to be joined again. */
function write(
  transaction: Transaction,
  named: Named,
  spec: ConnectionSpec & Pick<ConnectionDocument, "reservedFor">,
  owner: Owner,
  own?: Extension,
): void {
  const { workspace, name } = named;
  const { auth, headers, tls, reservedFor, ...plain } = spec;
  if (owner === "api") refuseWhatOnlyTheFileMayName(own ?? spec);
  const references = referencesIn(spec).map(({ path, reference }) => [path.join("."), reference] as const);
  const [cert, tlsCert] = isReference(tls?.cert) ? [undefined, tls.cert] : [tls?.cert, undefined];
  const stored = transaction.documents.get("connection", workspace, name);
  const login = stored && lastingLogin(transaction, stored, spec);
  const hidden = withPatch({}, { auth, headers, tlsKey: tls?.key, tlsCert, own, login });
  const storedId = stored?.secret;
  const binding = bindingOf({ workspace, name, url: spec.url });
  const secret = Object.keys(hidden).length > 0 ? transaction.sealUnlessSame(binding, hidden, storedId) : undefined;
  if (stored && secret && secret !== storedId) refuseKeyForOldProvider(transaction, stored, spec);
  const document = {
    workspace,
    name,
    owner,
    extends: own?.extends,
    ...plain,
    auth: auth && {
      type: auth.type,
      name: "name" in auth ? auth.name : undefined,
      login: loginSettingsOf(auth) && (true as const),
    },
    login: login && stored?.login,
    headers: headers && Object.keys(headers),
    tls: tls && { ca: tls.ca, cert },
    references: references.length > 0 ? Object.fromEntries(references) : undefined,
    // With a Vault login it is reserved from the start, before any reference names it.
    reservedFor: auth?.type.startsWith("vault-") ? ("secrets" as const) : reservedFor,
    secret,
  };
  transaction.put("connection", [workspace, name], document, secret);
}

/** Either would let an admin send, to a URL of their choice, what pcx.yaml's credentials or the gateways can read. */
function refuseWhatOnlyTheFileMayName(written: ConnectionSpec | Extension): void {
  const [reference] = referencesIn(written);
  if (!reference && valueAt(written, ["auth", "tokenFile"]) === undefined) return;
  const what = reference
    ? `${reference.path.join(".")} names a secret in a secret manager`
    : "auth.tokenFile names a file of the gateways";
  const advice = "declare the connection there, or extend a template that has it";
  throw new PcxError("denied", `denied: ${what}, which only pcx.yaml may do; ${advice}`);
}

/** A login outlasts any change but one of where its tokens go, who asks for them, or what they are for. */
function lastingLogin(transaction: Transaction, stored: ConnectionDocument, spec: ConnectionSpec): Login | undefined {
  if (!stored.login) return undefined;
  const termsOf = (url: string, auth: Auth | undefined): unknown => {
    const settings = loginSettingsOf(auth);
    const { tokenUrl, issuer, clientId, scope = [] } = settings ?? {};
    return settings && [originOf(url), tokenUrl, issuer, `${clientId}`, [scope].flat().join(" ")];
  };
  try {
    const { auth, login } = openConnectionSecret(stored, transaction.keyring, transaction.replica);
    return isDeepStrictEqual(termsOf(stored.url, auth), termsOf(spec.url, spec.auth)) ? login : undefined;
  } catch {
    // A damaged secret must not keep a new one from taking its place.
    return undefined;
  }
}

/** Stores a login in the connection's secret, or with none, forgets the one that is there. */
export function setLogin(
  transaction: Transaction,
  stored: ConnectionDocument,
  given: { readonly login: Login; readonly by: string } | undefined,
): void {
  const { login, by = "" } = given ?? {};
  const hidden = withPatch(openConnectionSecret(stored, transaction.keyring, transaction.replica), { login });
  const secret =
    Object.keys(hidden).length > 0 ? transaction.sealUnlessSame(bindingOf(stored), hidden, stored.secret) : undefined;
  const expiresAt = login?.expiresAt === undefined ? undefined : new Date(login.expiresAt).toISOString();
  const shown = login && { by, at: new Date().toISOString(), renews: login.refreshToken !== undefined, expiresAt };
  transaction.put("connection", [stored.workspace, stored.name], { ...stored, login: shown, secret }, secret);
}

/** A new provider with a new key, at a `url` that is still the old provider's, is a line that someone forgot. */
function refuseKeyForOldProvider(transaction: Transaction, stored: ConnectionDocument, spec: ConnectionSpec): void {
  const { name, provider: old } = stored;
  if (!old || !spec.provider || spec.provider === old || providerAt(spec.url) !== old) return;
  if (isDeepStrictEqual(openConnectionSecret(stored, transaction.keyring, transaction.replica).auth, spec.auth)) return;
  throw new PcxError(
    "invalid",
    `connection ${name} changes to ${spec.provider} with a new key, and its url is still that of ${old}; ` +
      `remove url, or if the key is for ${old}, change it in a step of its own`,
  );
}

/** A `url` that is only the default of the old provider, or of the old region, goes with it. */
function followingProvider(stored: ConnectionDocument, patch: ConnectionPatch): ConnectionPatch {
  const { provider, url } = stored;
  const isDefault = provider && (providerAt(url) === provider || url === defaultUrlOf(stored));
  const moves = (["provider", "region"] as const).some((key) => patch[key] && patch[key] !== stored[key]);
  return isDefault && moves ? { ...patch, url: patch.url ?? null } : patch;
}

export function updateConnection(transaction: Transaction, target: ResourceRef, asked: ConnectionPatch): void {
  const stored = editable(transaction.documents, "connection", target);
  const patch = followingProvider(stored, asked);
  if (stored.extends) {
    updateExtension(transaction, stored, patch);
    return;
  }
  const { workspace, name, owner: _owner, secret: _secret, login: _shown, reservedFor: _derived, ...shape } = stored;
  if (patch.extends) throw new PcxError("invalid", `connection ${name} extends no template; make a new one that does`);
  const keepsSecret =
    (["auth", "headers"] as const).some((part) => stored[part] && patch[part] === undefined) ||
    (stored.tls?.cert !== undefined && patch.tls === undefined);
  const url = patch.url ?? (patch.url === null ? defaultUrlOf({ ...stored, ...patch }) : undefined) ?? stored.url;
  if (keepsSecret && bindingOf(stored) !== bindingOf({ ...stored, url })) {
    throw new PcxError(
      "invalid",
      `the secret of connection ${name} is bound to its present origin; give auth, headers and tls again with the new url, ${url}`,
    );
  }
  const {
    tlsKey,
    login: _login,
    ...secret
  } = keepsSecret ? openConnectionSecret(stored, transaction.keyring, transaction.replica) : {};
  const tls = tlsKey ? { ...shape.tls, key: tlsKey } : shape.tls;
  write(transaction, stored, parse(WholeConnection, withPatch({ ...shape, ...secret, tls }, patch)), "api");
}

function updateExtension(transaction: Transaction, stored: ConnectionDocument, patch: ConnectionPatch): void {
  const secret = openConnectionSecret(stored, transaction.keyring, transaction.replica);
  const before = secret.own as Extension;
  const own = parse(Extension, withPatch(before, patch));
  const spec = extended(storedTemplate(transaction, { ...stored, name: own.extends }), own);
  const kept = secretPartsOf(before).filter((part) => patch[part] === undefined);
  if (kept.length > 0 && !isDeepStrictEqual(originsOf(spec), originsOf({ url: stored.url, auth: secret.auth }))) {
    const why = `the secret of connection ${stored.name} is bound to its present origins`;
    throw new PcxError("invalid", `${why}; give ${kept.join(" and ")} again with the new url`);
  }
  write(transaction, stored, spec, "api", own);
}

/** Replaces the token or password, and keeps all else. */
export function setSecret(transaction: Transaction, target: ResourceRef, value: string): void {
  const stored = editable(transaction.documents, "connection", target);
  const { auth, own } = openConnectionSecret(stored, transaction.keyring, transaction.replica);
  if (!auth)
    throw new PcxError("invalid", `connection ${target.name} has no auth; give it one with \`pcx connection update\``);
  const kept = own ? (own as Extension).auth : auth;
  updateConnection(transaction, target, { auth: { ...kept, [mainSecretOf(auth)]: value } });
}

function mainSecretOf(auth: Auth): string {
  if (auth.type === "oauth2") return auth.refreshToken === undefined ? "clientSecret" : "refreshToken";
  const byType: Record<string, string> = {
    basic: "password",
    aws: "secretAccessKey",
    "github-app": "privateKey",
    google: "key",
    "standard-webhooks": "secret",
    "vault-approle": "secretId",
  };
  return byType[auth.type] ?? "token";
}
