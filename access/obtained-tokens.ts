import { hash } from "node:crypto";
import { type Auth, originOf } from "../proto/config/connection.ts";
import type { ConnectionDocument } from "../proto/config/documents.ts";

/**
 * Where the tokens that gateways obtain for a connection are kept. It names the two origins that they go to, and the
 * refresh token or login that they descend from; all else may change, the secrets key too, and they stay.
 */
export function tokensKeyOf({ workspace, name, url, login }: ConnectionDocument, auth: Auth | undefined): string {
  const descent = login
    ? [login.at]
    : auth?.type === "oauth2" && auth.tokenUrl
      ? [originOf(auth.tokenUrl), `${auth.clientId}`, auth.refreshToken]
      : [];
  return `${workspace}/${name}/${hash("sha256", JSON.stringify([originOf(url), ...descent])).slice(0, 32)}`;
}

export function tokensBinding(key: string): string {
  return `the tokens of connection ${key}`;
}
