import type { OAuth2 } from "../../proto/config/credentials.ts";
import type { Login, LoginClient } from "../../proto/config/login.ts";
import { FaultError } from "../http/fault.ts";
import type { Credential } from "./credential.ts";
import type { Renewer, ValidTokens } from "./token-store.ts";
import { oauth2 } from "./types/oauth2.ts";

/** The credential of a connection that a person logs in to. */
export function loginCredential(connection: string, auth: OAuth2, login: Login | undefined): Credential {
  const advice = `log in${login ? " again" : ""} with \`pcx connection login ${connection}\``;
  if (!login?.refreshToken) {
    const secrets = [auth.clientSecret ?? "", login?.registered?.clientSecret ?? ""];
    return { headers: [], grant: unrenewable(connection, login, advice), secrets };
  }
  const { grant, secrets } = oauth2({ ...clientOf(auth, login), refreshToken: login.refreshToken });
  return { headers: [], grant: { ...grant, advice }, secrets };
}

/** How a login's token requests are made. They name no scope, which means the one that was granted. */
export function clientOf(auth: OAuth2, { tokenUrl, clientAuth, registered, resource }: LoginClient): OAuth2 {
  const { clientId, clientSecret } = registered ?? auth;
  const params = { ...(resource && { resource }), ...auth.params };
  return { type: "oauth2", tokenUrl, clientId, clientSecret, clientAuth: auth.clientAuth ?? clientAuth, params };
}

/** Gives the one token of a login, for as long as that lasts. */
function unrenewable(connection: string, login: Login | undefined, advice: string): Renewer {
  const { accessToken: value, expiresAt = Infinity } = login ?? {};
  const lapsed = (why: string): FaultError =>
    new FaultError({ code: "unavailable", detail: `connection ${connection} has no token: ${why}; ${advice}` });
  return {
    holdsUnsaved: false,
    async next(refused): Promise<ValidTokens> {
      if (value === undefined) throw lapsed("nobody has logged in");
      if (refused || Date.now() >= expiresAt)
        throw lapsed(`its token ${refused ? "was refused" : "has expired"}, and the issuer gave no refresh token`);
      return { access: { value, terms: "", renewAt: expiresAt, usableUntil: expiresAt } };
    },
  };
}
