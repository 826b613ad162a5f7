import { sign } from "node:crypto";
import type { GitHubApp, OAuth2 } from "../../proto/credentials.ts";
import { SECOND } from "../../proto/units.ts";
import type { RawHeaders } from "../http/headers.ts";

/** GitHub takes a JWT of up to ten minutes, and advises dating it a minute back for clocks that differ. */
const JWT_BACKDATED_SECONDS = 60;
const JWT_LIFE_SECONDS = 540;

interface TokenRequest {
  readonly url: URL;
  readonly headers: RawHeaders;
  readonly body: string;
  /** What an error reply may not be quoted with. */
  readonly secrets: readonly string[];
}

export interface Issued {
  readonly accessToken: string;
  readonly lifeMs: number | undefined;
  readonly refreshToken?: string | undefined;
}

export type Fields = Readonly<Record<string, unknown>>;

/** One way of trading a lasting credential for a token. */
export interface Grant {
  readonly url: URL;
  /** The refresh token in the configuration. A grant that has one is never used without the store. */
  readonly firstRefreshToken?: string | undefined;
  request(refreshToken: string | undefined): TokenRequest;
  /** Undefined if the reply holds no token. */
  read(reply: Fields): Issued | undefined;
}

export function grantOf(auth: OAuth2 | GitHubApp, connectionUrl: string): Grant {
  return auth.type === "oauth2" ? oauth2Grant(auth) : gitHubGrant(auth, new URL(connectionUrl));
}

function oauth2Grant(auth: OAuth2): Grant {
  const { clientSecret, scope, params, clientAuth } = auth;
  const clientId = `${auth.clientId}`;
  const url = new URL(auth.tokenUrl);
  return {
    url,
    firstRefreshToken: auth.refreshToken,
    request(refreshToken) {
      const form = new URLSearchParams({
        grant_type: refreshToken ? "refresh_token" : "client_credentials",
        ...params,
      });
      const headers = ["Content-Type", "application/x-www-form-urlencoded", "Accept", "application/json"];
      if (refreshToken) form.set("refresh_token", refreshToken);
      if (scope) form.set("scope", [scope].flat().join(" "));
      // RFC 6749, 2.3.1: each half is encoded before the two are joined.
      const pair = [clientId, clientSecret ?? ""].map(encodeURIComponent).join(":");
      if (clientSecret && clientAuth !== "body") headers.push("Authorization", `Basic ${btoa(pair)}`);
      else form.set("client_id", clientId);
      if (clientSecret && clientAuth === "body") form.set("client_secret", clientSecret);
      return { url, headers, body: form.toString(), secrets: [pair, clientSecret ?? "", refreshToken ?? ""] };
    },
    read({ access_token: accessToken, expires_in: seconds, refresh_token: next }) {
      if (!isToken(accessToken)) return undefined;
      const rotated = auth.refreshToken && isToken(next) ? next : undefined;
      return { accessToken, lifeMs: positive(Number(seconds) * SECOND), refreshToken: rotated };
    },
  };
}

function gitHubGrant(auth: GitHubApp, { origin, pathname }: URL): Grant {
  const { appId, installationId, privateKey, repositories, permissions } = auth;
  const api = auth.apiUrl?.replace(/\/$/, "") ?? (/^\/api\/v3(\/|$)/.test(pathname) ? `${origin}/api/v3` : origin);
  const url = new URL(`${api}/app/installations/${installationId}/access_tokens`);
  return {
    url,
    request() {
      const now = Math.floor(Date.now() / SECOND);
      const claims = { iss: appId, iat: now - JWT_BACKDATED_SECONDS, exp: now + JWT_LIFE_SECONDS };
      const signed = [{ alg: "RS256", typ: "JWT" }, claims]
        .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
        .join(".");
      const jwt = `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
      const headers = ["Content-Type", "application/json", "Accept", "application/vnd.github+json"];
      headers.push("Authorization", `Bearer ${jwt}`);
      return { url, headers, body: JSON.stringify({ repositories, permissions }), secrets: [jwt] };
    },
    read: ({ token, expires_at: expiry }) =>
      isToken(token) ? { accessToken: token, lifeMs: positive(Date.parse(`${expiry}`) - Date.now()) } : undefined,
  };
}

/** It goes into a header. */
function isToken(value: unknown): value is string {
  return typeof value === "string" && /^[\x20-\x7e]{1,16384}$/.test(value);
}

function positive(ms: number): number | undefined {
  return ms > 0 && Number.isFinite(ms) ? ms : undefined;
}
