import type { AuthOf } from "../../../proto/config/connection.ts";
import { isObject } from "../../../proto/module/json.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Credential } from "../credential.ts";
import { type Grant, isToken, positive } from "../grant.ts";

/** Vault's own clients send this, and a Vault Agent or Proxy can be set to refuse a request without it. */
export const VAULT_REQUEST: [string, string] = ["X-Vault-Request", "true"];

/** A path of Vault's API, below a connection's URL, which may end in `/v1` already. */
export function vaultTarget({ pathname }: URL, path: string): string {
  const steps = path.split("/").filter(Boolean).map(encodeURIComponent);
  return `${/\/v1\/?$/.test(pathname) ? "" : "/v1"}/${steps.join("/")}`;
}

export function vaultAppRole(auth: AuthOf<"vault-approle">, connectionUrl: URL): Credential {
  const { roleId, secretId, mount = "approle", namespace } = auth;
  const fieldsFor = (): object => ({ role_id: roleId, secret_id: secretId });
  return login(connectionUrl, { mount, namespace, secrets: [secretId ?? roleId], fieldsFor });
}

export function vaultKubernetes(auth: AuthOf<"vault-kubernetes">, connectionUrl: URL): Credential {
  const { role, tokenFile, mount = "kubernetes", namespace } = auth;
  return login(connectionUrl, { mount, namespace, tokenFile, secrets: [], fieldsFor: (jwt) => ({ role, jwt }) });
}

interface Login {
  readonly mount: string;
  readonly namespace: string | undefined;
  readonly tokenFile?: string;
  readonly secrets: readonly string[];
  fieldsFor(fileToken: string): object;
}

/** It logs in again when the token nears its end, and so needs no right to renew one. */
function login(connectionUrl: URL, { mount, namespace, tokenFile, secrets, fieldsFor }: Login): Credential {
  const url = new URL(connectionUrl.href.replace(/\/$/, "") + vaultTarget(connectionUrl, `auth/${mount}/login`));
  const headers = namespace === undefined ? [] : ["X-Vault-Namespace", namespace];
  const grant: Grant = {
    url,
    tokenFile,
    request: (_, fileToken) => ({
      url,
      headers: [...headers, ...VAULT_REQUEST, "Content-Type", "application/json"],
      body: JSON.stringify(fieldsFor(fileToken)),
      secrets: [...secrets, fileToken],
    }),
    read({ auth }) {
      if (!isObject(auth) || !isToken(auth.client_token)) return undefined;
      return { accessToken: auth.client_token, lifeMs: positive(Number(auth.lease_duration) * SECOND) };
    },
  };
  return { headers, grant, refusalStatus: 403, secrets };
}
