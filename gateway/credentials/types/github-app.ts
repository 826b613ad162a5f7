import type { GitHubApp } from "../../../proto/config/credentials.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Credential } from "../credential.ts";
import { type Grant, isToken, positive } from "../grant.ts";
import { signJwt } from "../jwt.ts";

/** GitHub takes a JWT of up to ten minutes, and advises dating it a minute back for clocks that differ. */
const JWT_BACKDATED_SECONDS = 60;
const JWT_LIFE_SECONDS = 540;

export function gitHubApp(auth: GitHubApp, connectionUrl: URL): Credential {
  return { headers: [], grant: grantOf(auth, connectionUrl), secrets: [] };
}

function grantOf(auth: GitHubApp, { origin, pathname }: URL): Grant {
  const { appId, installationId, privateKey, repositories, permissions } = auth;
  const api = auth.apiUrl?.replace(/\/$/, "") ?? (/^\/api\/v3(\/|$)/.test(pathname) ? `${origin}/api/v3` : origin);
  const url = new URL(`${api}/app/installations/${installationId}/access_tokens`);
  return {
    url,
    request() {
      const now = Math.floor(Date.now() / SECOND);
      const claims = { iss: appId, iat: now - JWT_BACKDATED_SECONDS, exp: now + JWT_LIFE_SECONDS };
      const jwt = signJwt(claims, privateKey);
      const headers = ["Content-Type", "application/json", "Accept", "application/vnd.github+json"];
      headers.push("Authorization", `Bearer ${jwt}`);
      return { url, headers, body: JSON.stringify({ repositories, permissions }), secrets: [jwt] };
    },
    read: ({ token, expires_at: expiry }) =>
      isToken(token) ? { accessToken: token, lifeMs: positive(Date.parse(`${expiry}`) - Date.now()) } : undefined,
  };
}
