import type { AuthOf } from "../../../proto/config/connection.ts";
import { serviceAccountIn } from "../../../proto/config/credentials.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Credential } from "../credential.ts";
import { type Grant, isToken, positive } from "../grant.ts";
import { signJwt } from "../jwt.ts";

const DEFAULT_SCOPE = "https://www.googleapis.com/auth/cloud-platform";
/** Google's libraries name this audience even when they ask at another URL, such as a private endpoint's. */
const AUDIENCE = "https://oauth2.googleapis.com/token";
const ASSERTION_LIFE_SECONDS = 3600;

/** Trades a JWT that the service account's key has signed for an access token (RFC 7523). */
export function google({ key, scope = DEFAULT_SCOPE, subject }: AuthOf<"google">): Credential {
  const account = serviceAccountIn(key);
  const url = new URL(account.token_uri);
  const claims = { iss: account.client_email, sub: subject, aud: AUDIENCE, scope: [scope].flat().join(" ") };
  const grant: Grant = {
    url,
    request() {
      const iat = Math.floor(Date.now() / SECOND);
      const dated = { ...claims, iat, exp: iat + ASSERTION_LIFE_SECONDS };
      const assertion = signJwt(dated, account.private_key, account.private_key_id);
      const form = new URLSearchParams({ grant_type: "urn:ietf:params:oauth:grant-type:jwt-bearer", assertion });
      const headers = ["Content-Type", "application/x-www-form-urlencoded"];
      return { url, headers, body: form.toString(), secrets: [assertion] };
    },
    read: ({ access_token: accessToken, expires_in: seconds }) =>
      isToken(accessToken) ? { accessToken, lifeMs: positive(Number(seconds) * SECOND) } : undefined,
  };
  return { headers: [], grant, secrets: [] };
}
