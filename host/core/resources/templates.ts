import { templateBinding } from "../../../access/secret-bindings.ts";
import { type ConnectionSpec, originOf } from "../../../proto/config/connection.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { referencesIn } from "../../../proto/config/secret-reference.ts";
import {
  type ConnectionTemplate,
  type Extension,
  joined,
  noSuchTemplate,
  valueAt,
  WholeConnection,
} from "../../../proto/config/templates.ts";
import { PcxError } from "../../../proto/failure.ts";
import { defaultUrlOf } from "../../../proto/models/providers.ts";
import { type Path, parse } from "../../../proto/validation.ts";
import type { Transaction } from "../store/transaction.ts";

const SECRET_AUTH_KEYS = [
  "token",
  "password",
  "secretAccessKey",
  "sessionToken",
  "privateKey",
  "refreshToken",
  "clientSecret",
  "secret",
  "previousSecret",
  "secretId",
  "roleId",
  "key",
  "tokenFile",
];
/** With one of these, the other keys of `auth` choose whom to act as: a role, a user, a scope. */
const IDENTITY_KEYS = ["key", "tokenFile"];

/** A template is sealed whole. What it changes shows in the connections that extend it. True if it changed. */
export function putTemplate(transaction: Transaction, named: Named, template: ConnectionTemplate): boolean {
  const { workspace, name } = named;
  const storedId = transaction.documents.get("template", workspace, name)?.secret;
  const secret = transaction.sealUnlessSame(templateBinding(named), template, storedId);
  transaction.put("template", [workspace, name], { workspace, name, owner: "file", secret }, secret);
  return secret !== storedId;
}

export function storedTemplate({ documents, replica, keyring }: Transaction, named: Named): ConnectionTemplate {
  const id = documents.get("template", named.workspace, named.name)?.secret;
  const sealed = id && replica.secret(id);
  if (!sealed) throw new PcxError("invalid", noSuchTemplate(named.name));
  return keyring.open(templateBinding(named), sealed) as ConnectionTemplate;
}

/** Every origin that a connection's secrets go to. */
export function originsOf(
  spec: Pick<ConnectionTemplate, "url" | "provider" | "region"> & { auth?: object | undefined },
): [api?: string, tokens?: string] {
  const tokenUrl =
    valueAt(spec, ["auth", "tokenUrl"]) ?? valueAt(spec, ["auth", "issuer"]) ?? valueAt(spec, ["auth", "apiUrl"]);
  const url = spec.url ?? defaultUrlOf(spec);
  return [url && originOf(url), URL.parse(`${tokenUrl}`)?.origin];
}

/** For a connection made through the API, whose maker has not seen the template's secrets and may not redirect them. */
export function extended(template: ConnectionTemplate, own: Extension): ConnectionSpec {
  const spec = parse(WholeConnection, joined(template, own));
  const [api, tokens] = originsOf(spec);
  const [templatesApi, templatesTokens] = originsOf(template);
  const paths: Path[] = [
    ...SECRET_AUTH_KEYS.map((key) => ["auth", key]),
    ...Object.keys(spec.headers ?? {}).map((name) => ["headers", name, "secret"]),
    ["tls", "key"],
    ...referencesIn(spec).map(({ path }) => path),
  ];
  const isInherited = (path: Path): boolean => Boolean(valueAt(spec, path)) && valueAt(own, path) === undefined;
  const identity = IDENTITY_KEYS.find((key) => isInherited(["auth", key]));
  if (identity && Object.keys(own.auth ?? {}).some((key) => key !== "type")) {
    const why = `auth.${identity} of template ${own.extends} goes only with the rest of the template's auth`;
    throw new PcxError("invalid", `${why}; leave out auth, or give this connection its own ${identity}`);
  }
  for (const path of paths.filter(isInherited)) {
    // With a tenant's own refresh token, the client's secret goes only to the token URL, and buys only the tenant's tokens.
    const staysWithIssuer = /^auth\.client(Id|Secret)$/.test(path.join(".")) && own.auth?.refreshToken !== undefined;
    if (tokens === templatesTokens && (api === templatesApi || staysWithIssuer)) continue;
    throw new PcxError(
      "invalid",
      `${path.join(".")} of template ${own.extends} is bound to the template's own origins; give this connection its own`,
    );
  }
  return spec;
}
