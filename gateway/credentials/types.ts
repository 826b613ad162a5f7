import type { Auth, AuthOf } from "../../proto/config/connection.ts";
import type { Credential } from "./credential.ts";
import { aws } from "./types/aws.ts";
import { basic } from "./types/basic.ts";
import { bearer } from "./types/bearer.ts";
import { gitHubApp } from "./types/github-app.ts";
import { google } from "./types/google.ts";
import { header } from "./types/header.ts";
import { oauth2 } from "./types/oauth2.ts";
import { query } from "./types/query.ts";
import { standardWebhooks } from "./types/standard-webhooks.ts";
import { vaultAppRole, vaultKubernetes } from "./types/vault.ts";

type Compile<Type extends Auth["type"]> = (auth: AuthOf<Type>, connectionUrl: URL) => Credential;

/** A type in the schema with no row here does not compile. */
const CREDENTIAL_TYPES: { readonly [Type in Auth["type"]]: Compile<Type> } = {
  bearer,
  basic,
  header,
  query,
  oauth2,
  "github-app": gitHubApp,
  aws,
  google,
  "standard-webhooks": standardWebhooks,
  "vault-approle": vaultAppRole,
  "vault-kubernetes": vaultKubernetes,
};

export function credentialOf(auth: AuthOf<Auth["type"]> | undefined, connectionUrl: URL): Credential {
  if (!auth) return { headers: [], secrets: [] };
  return (CREDENTIAL_TYPES[auth.type] as Compile<Auth["type"]>)(auth, connectionUrl);
}
