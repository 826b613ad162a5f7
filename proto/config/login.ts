/** A person's login at an API, by the OAuth authorization-code flow, whose tokens a connection then uses. */
import { z } from "zod";
import type { Auth } from "./connection.ts";
import { type OAuth2, TokenUrl } from "./credentials.ts";

/** Where a login's tokens come from, and how pcx signs in there. */
export interface LoginClient {
  readonly tokenUrl: string;
  readonly clientAuth?: OAuth2["clientAuth"];
  /** What the issuer gave when pcx registered. Without it, the client is the one in `auth`. */
  readonly registered?: { readonly clientId: string; readonly clientSecret: string | undefined } | undefined;
  /** RFC 8707's: the server that the tokens are for. */
  readonly resource?: string | undefined;
}

/** It is sealed with its connection's secret. The access token is kept only if there is no refresh token. */
export interface Login extends LoginClient {
  readonly refreshToken?: string | undefined;
  readonly accessToken?: string | undefined;
  readonly expiresAt?: number | undefined;
}

/** The part that may be shown. */
export const LoginInfo = z.object({
  by: z.string(),
  at: z.string(),
  renews: z.boolean().describe("The issuer gave a refresh token."),
  expiresAt: z.string().optional().describe("Of one that does not renew, if the issuer said."),
});
export type LoginInfo = z.infer<typeof LoginInfo>;

export const NewLogin = z.strictObject({
  redirectUri: TokenUrl.describe("Where the issuer sends the browser afterwards."),
});
export type NewLogin = z.infer<typeof NewLogin>;

export const BegunLogin = z.object({ url: z.string().describe("For a person to open."), expiresAt: z.string() });
export type BegunLogin = z.infer<typeof BegunLogin>;

export const LoginCallback = z.strictObject({
  url: z.url().max(16_384).describe("The whole URL that the browser was sent back to."),
});

/** What a host asks of a gateway. Secrets cross the mesh sealed: `attempt`, and the answer to `finish`. */
export type LoginRequest = { readonly op: "login"; readonly workspace: string; readonly connection: string } & (
  | { readonly step: "begin"; readonly redirectUri: string }
  | { readonly step: "finish"; readonly attempt: string; readonly callback: string }
);

export interface LoginAttempt {
  /** It lacks only `state`. */
  readonly url: string;
  readonly attempt: string;
}

/** The settings of a login. Undefined if the connection gets its credential in another way. */
export function loginSettingsOf<Given extends Auth>(
  given: Given | undefined,
): Extract<Given, { type: "oauth2" }> | undefined {
  const auth: Auth = given ?? { type: "oauth2" };
  const logsIn = auth.type === "oauth2" && (auth.tokenUrl === undefined || auth.authorizeUrl !== undefined);
  return logsIn ? (auth as Extract<Given, { type: "oauth2" }>) : undefined;
}
