import type { OAuth2 } from "../../../proto/config/credentials.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Credential } from "../credential.ts";
import { type Grant, isToken, positive } from "../grant.ts";

/** With its endpoint and client known. Those of a login come from `login.ts`. */
export function oauth2(auth: OAuth2): Credential & { readonly grant: Grant } {
  return { headers: [], grant: grantOf(auth), secrets: [auth.clientSecret ?? "", auth.refreshToken ?? ""] };
}

function grantOf(auth: OAuth2): Grant {
  const { clientSecret, scope, params, clientAuth } = auth;
  const clientId = `${auth.clientId}`;
  const url = new URL(auth.tokenUrl as string);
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
