/** A real OpenID Connect provider on loopback. Its page asks for a login, and takes anyone in `accounts`. */
import { generateKeyPairSync } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import Provider from "oidc-provider";
import { startUpstream, type Upstream } from "./upstream.ts";

export const CLIENT_SECRET = "oidc-secret:0123456789/abcdef+%";
const CLIENT_ID = "pcx";
export const LOGIN_PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
  <form><label>Login <input name="login"></label><button>Go on</button></form>`;

export interface IdentityProvider extends Pick<Upstream, "url" | "seen"> {
  /** Claims by login, which is also the subject. A test may change them. */
  readonly accounts: Record<string, object>;
  /** For `oidc` in pcx.yaml, with `groups` added. */
  readonly oidc: object;
  /** Registers pcx, once its admin listeners' origins are known. */
  register(...origins: string[]): void;
}

export async function startIdentityProvider(accounts: Record<string, object>): Promise<IdentityProvider> {
  let provider: Provider;
  const listening = await startUpstream((request, response) =>
    request.url?.startsWith("/interaction/")
      ? logIn(provider, request, response)
      : provider.callback()(request, response),
  );
  // To a browser that is another site than 127.0.0.1, as a real provider is.
  const url = listening.url.replace("127.0.0.1", "localhost");
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

  function register(...origins: string[]): void {
    const redirect_uris = origins.map((origin) => `${origin}/api/v1/session/oidc/callback`);
    provider = new Provider(url, {
      clients: [{ client_id: CLIENT_ID, client_secret: CLIENT_SECRET, redirect_uris }],
      jwks: { keys: [key] },
      cookies: { keys: ["for tests"] },
      claims: { email: ["email", "email_verified"], profile: ["groups"] },
      features: { devInteractions: { enabled: false } },
      pkce: { required: () => true },
      ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
      findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...accounts[sub], sub }) }),
    });
  }
  const oidc = { issuer: url, clientId: CLIENT_ID, clientSecret: CLIENT_SECRET, private: ["127.0.0.1/32", "::1/128"] };
  return { url, seen: listening.seen, accounts, oidc, register };
}

async function logIn(provider: Provider, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const accountId = new URL(request.url as string, provider.issuer).searchParams.get("login");
  if (accountId === null) return void response.writeHead(200, { "content-type": "text/html" }).end(LOGIN_PAGE);
  if (accountId === "") return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: CLIENT_ID });
  grant.addOIDCScope("openid email profile");
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}
