/** A real OAuth authorization server on loopback, and the checks of an API that takes its tokens. */
import { generateKeyPairSync } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import Provider from "oidc-provider";
import type { Client, Connection } from "../client/index.ts";
import { LOGIN_PAGE } from "./identity-provider.ts";
import { startUpstream, type Upstream } from "./upstream.ts";
import { Visitor } from "./visitor.ts";

/** Nothing listens there: a test stops following redirects when it sees this. */
export const REDIRECT_URI = "http://127.0.0.1:9/callback";
export const FIXED_CLIENT = { clientId: "fixed", clientSecret: "fixed-secret:0123456789/abcdef+%" };
const SCOPE = "issues";
const METADATA_PATH = "/about-this-api";

export interface AuthorizationServer extends Pick<Upstream, "url" | "seen"> {
  /** The `grant_type` of each token request that it granted. */
  readonly granted: string[];
  /** Of the access tokens that it issues from now on. */
  lifeSeconds: number;
  givesRefreshTokens: boolean;
  revokeAll(): Promise<unknown>;
  /** Does what an API at `resource` does first. True if it has answered: with its metadata, or with 401. */
  protect(resource: string, request: IncomingMessage, response: ServerResponse): Promise<boolean>;
}

/** It lets clients register, requires PKCE, issues each token for one resource, and takes each refresh token once. */
export async function startAuthorizationServer(): Promise<AuthorizationServer> {
  const { url, seen } = await startUpstream((request, response) =>
    request.url?.startsWith("/interaction/") ? consent(request, response) : provider.callback()(request, response),
  );
  const { clientId: client_id, clientSecret: client_secret } = FIXED_CLIENT;
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const grant_types = ["authorization_code", "refresh_token"];
  const provider = new Provider(url, {
    clients: [{ client_id, client_secret, grant_types, redirect_uris: [REDIRECT_URI] }],
    jwks: { keys: [key] },
    cookies: { keys: ["for tests"] },
    scopes: ["openid", "offline_access", SCOPE],
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      resourceIndicators: { getResourceServerInfo: () => ({ scope: SCOPE, accessTokenFormat: "opaque" }) },
    },
    pkce: { required: () => true },
    issueRefreshToken: (_, client) => self.givesRefreshTokens && client.grantTypeAllowed("refresh_token"),
    rotateRefreshToken: true,
    clockTolerance: 0,
    ttl: { AccessToken: () => self.lifeSeconds, Grant: 600, Interaction: 600, RefreshToken: 600, Session: 600 },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
  });
  provider.on("grant.success", ({ oidc }) => self.granted.push(`${oidc.params?.grant_type}`));
  const grants: { destroy(): Promise<void> }[] = [];

  async function consent(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const accountId = new URL(request.url as string, url).searchParams.get("login");
    if (accountId === null) return void response.writeHead(200, { "content-type": "text/html" }).end(LOGIN_PAGE);
    if (accountId === "") return provider.interactionFinished(request, response, { error: "access_denied" });
    const { params } = await provider.interactionDetails(request, response);
    const grant = new provider.Grant({ accountId, clientId: `${params.client_id}` });
    grant.addOIDCScope(`${params.scope}`);
    grant.addResourceScope(`${params.resource}`, SCOPE);
    grants.push(grant);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    await provider.interactionFinished(request, response, result);
  }

  const self: AuthorizationServer = {
    url,
    seen,
    granted: [],
    lifeSeconds: 600,
    givesRefreshTokens: true,
    revokeAll: () => Promise.all(grants.splice(0).map((grant) => grant.destroy())),
    async protect(resource, request, response) {
      if (request.url === METADATA_PATH) {
        const metadata = { resource, authorization_servers: [url], scopes_supported: [SCOPE] };
        response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(metadata));
        return true;
      }
      const token = await provider.AccessToken.find(request.headers.authorization?.slice("Bearer ".length) ?? "");
      if (token?.aud === resource && (await provider.Grant.find(token.grantId))) return false;
      const challenge = `Bearer resource_metadata="${new URL(METADATA_PATH, resource)}"`;
      response.writeHead(401, { "www-authenticate": challenge }).end();
      return true;
    },
  };
  return self;
}

/** Does as a person would at the URL of a login, and gives the URL that they are sent back to. */
export function consentAt(url: string, account = "ada"): Promise<string> {
  return new Visitor(url).follow(url, account, "/callback");
}

export async function logIn({ connections }: Client, name: string): Promise<Connection> {
  const { url } = await connections.beginLogin(name, { redirectUri: REDIRECT_URI });
  return connections.finishLogin(name, await consentAt(url));
}
