import type { IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { startUpstream, type Upstream } from "./upstream.ts";

export const CLIENT = { clientId: "app:1", clientSecret: "client secret+/0123" };
export const FIRST_REFRESH_TOKEN = "refresh-token-number-0";

export interface Issuer extends Upstream {
  /** The keys of an `auth` for it, with no refresh token. */
  readonly auth: { type: "oauth2"; tokenUrl: string } & typeof CLIENT;
  /** Each token request's form. */
  readonly asked: Record<string, string>[];
  /** Of the tokens that it issues from now on. */
  lifeSeconds: number;
  /** Token requests wait for this. */
  held: Promise<unknown> | undefined;
  isLive(token: string | undefined): boolean;
  revokeAccessTokens(): void;
}

function clientIn({ headers }: IncomingMessage, form: Record<string, string>): (string | undefined)[] {
  const pair = headers.authorization && atob(headers.authorization.slice("Basic ".length));
  return pair ? pair.split(":").map(decodeURIComponent) : [form.client_id, form.client_secret];
}

/** An OAuth2 token endpoint. Each refresh token works once, and a refresh ends the access tokens before it. */
export async function startIssuer(): Promise<Issuer> {
  const expiries = new Map<string | undefined, number>();
  let refreshToken = FIRST_REFRESH_TOKEN;
  let issued = 0;

  function answer(request: IncomingMessage, form: Record<string, string>): [status: number, body: object] {
    const [id, secret] = clientIn(request, form);
    if (id !== CLIENT.clientId || secret !== CLIENT.clientSecret)
      return [401, { error: "invalid_client", error_description: `not ${secret}` }];
    const refreshes = form.grant_type === "refresh_token";
    if (refreshes && form.refresh_token !== refreshToken) return [400, { error: "invalid_grant" }];
    const token = `access-token-number-${++issued}`;
    if (refreshes) {
      refreshToken = `refresh-token-number-${issued}`;
      expiries.clear();
    }
    expiries.set(token, Date.now() + issuer.lifeSeconds * 1000);
    const next = refreshes ? refreshToken : undefined;
    return [
      200,
      { access_token: token, token_type: "bearer", expires_in: `${issuer.lifeSeconds}`, refresh_token: next },
    ];
  }

  const server = await startUpstream(async (request, response) => {
    const form = Object.fromEntries(new URLSearchParams(await text(request)));
    issuer.asked.push(form);
    await issuer.held;
    const [status, body] = answer(request, form);
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  const issuer: Issuer = {
    ...server,
    auth: { type: "oauth2", tokenUrl: `${server.url}/token`, ...CLIENT },
    asked: [],
    lifeSeconds: 3600,
    held: undefined,
    isLive: (token) => (expiries.get(token) ?? 0) > Date.now(),
    revokeAccessTokens: () => expiries.clear(),
  };
  return issuer;
}

/** Echoes the bearer token and the body if the issuer's token is live, and otherwise answers `refusal`. */
export function startApiOf(issuer: Issuer, refusal: 401 | 403): Promise<Upstream> {
  return startUpstream(async (request, response) => {
    const token = request.headers.authorization?.slice("Bearer ".length);
    const status = issuer.isLive(token) ? 200 : refusal;
    response.writeHead(status, { "content-type": "text/plain" }).end(`${token} ${await text(request)}`.trim());
  });
}
