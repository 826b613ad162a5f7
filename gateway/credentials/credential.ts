import type { Auth, ConnectionSecret } from "../../proto/connection.ts";
import type { RawHeaders } from "../http/headers.ts";
import { MIN_SECRET_LENGTH } from "../masking/forms.ts";

/** What a connection adds to each request. */
export interface Credential {
  readonly headers: RawHeaders;
  readonly query?: { readonly name: string; readonly pair: string };
  /** What is added as each request leaves. A token is one more secret to mask, and a signature is not. */
  readonly varies?: "token" | "signature";
  /** What must never come back. A key that only signs is never sent, so no upstream can echo it. */
  readonly secrets: readonly string[];
}

/** APIs that take the key as the Basic user name put one of these, or next to nothing, in the password. */
const PLACEHOLDER_PASSWORDS = ["x-oauth-basic", "api_token"];
const MIN_KEY_AS_USER_LENGTH = 16;

function basicCredential(user: string, password: string): Credential {
  const pair = `${user}:${password}`;
  const placeholder = password.length < MIN_SECRET_LENGTH || PLACEHOLDER_PASSWORDS.includes(password);
  // Any other user name is an account id, which honest replies are full of.
  const userIsKey = password === "" || (placeholder && user.length >= MIN_KEY_AS_USER_LENGTH);
  return {
    headers: ["Authorization", `Basic ${Buffer.from(pair).toString("base64")}`],
    secrets: [pair, userIsKey ? user : password],
  };
}

function credentialOfAuth(auth: Auth | undefined): Credential {
  switch (auth?.type) {
    case undefined:
      return { headers: [], secrets: [] };
    case "bearer":
      return { headers: ["Authorization", `Bearer ${auth.token}`], secrets: [auth.token] };
    case "basic":
      return basicCredential(auth.user, auth.password);
    case "header":
      // If the scheme was written into the token, the key after it may be echoed alone.
      return {
        headers: [auth.name, `${auth.prefix ?? ""}${auth.token}`],
        secrets: [auth.token, auth.token.replace(/^[A-Za-z-]+ (?:[a-z]+=)?/, "")],
      };
    case "query": {
      const pair = `${encodeURIComponent(auth.name)}=${encodeURIComponent(auth.token)}`;
      return { headers: [], query: { name: auth.name, pair }, secrets: [auth.token] };
    }
    case "oauth2":
      return { headers: [], varies: "token", secrets: [auth.clientSecret ?? "", auth.refreshToken ?? ""] };
    case "aws":
      return { headers: [], varies: "signature", secrets: [auth.sessionToken ?? ""] };
    case "github-app":
      return { headers: [], varies: "token", secrets: [] };
  }
}

export function credentialOf({ auth, headers = {} }: ConnectionSecret): Credential {
  const credential = credentialOfAuth(auth);
  const authHeader = credential.varies ? "authorization" : credential.headers[0]?.toLowerCase();
  const fixed = Object.entries(headers).filter(([name]) => name.toLowerCase() !== authHeader);
  return {
    ...credential,
    headers: [
      ...fixed.flatMap(([name, value]) => [name, typeof value === "string" ? value : value.secret]),
      ...credential.headers,
    ],
    secrets: [...credential.secrets, ...fixed.flatMap(([, value]) => (typeof value === "string" ? [] : value.secret))],
  };
}
