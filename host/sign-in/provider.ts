import { LRUCache } from "lru-cache";
import * as openid from "openid-client";
import { decodeJson } from "../../mesh/format.ts";
import type { Requests } from "../../mesh/mesh.ts";
import { isFromProvider, type OidcDocument, PersonName, type ProviderReply } from "../../proto/config/oidc.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { encodeGatewayRequest } from "../../proto/gateway/rpc.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";
import type { PersonClaims } from "./people.ts";

/** Anyone can begin to sign in, and so make a gateway ask the provider. */
export const MAX_OPEN_REQUESTS = 100;
const TIMEOUT_MS = 15 * SECOND;
const DISCOVERY_LIFE_MS = 10 * MINUTE;
const MAX_QUOTED_LENGTH = 300;

/** Ties the provider's answer to the browser that began the sign-in. */
export interface Checks {
  readonly expectedState: string;
  readonly expectedNonce: string;
  readonly pkceCodeVerifier: string;
}

/** The OpenID Connect provider, by the code flow. A gateway makes every request. */
export class IdentityProvider {
  readonly #requests: Requests;
  readonly #discovered = new LRUCache<string, openid.Configuration, OidcDocument>({
    max: 2,
    ttl: DISCOVERY_LIFE_MS,
    fetchMethod: (_key, _stale, { context }) => this.#discover(context),
  });
  #open = 0;

  constructor(requests: Requests) {
    this.#requests = requests;
  }

  async begin(oidc: OidcDocument, callback: string): Promise<{ url: URL; checks: Checks }> {
    const checks = {
      expectedState: openid.randomState(),
      expectedNonce: openid.randomNonce(),
      pkceCodeVerifier: openid.randomPKCECodeVerifier(),
    };
    const url = openid.buildAuthorizationUrl(await this.#configurationOf(oidc), {
      redirect_uri: callback,
      scope: [...new Set(["openid", ...(oidc.scopes ?? ["email", "profile"])])].join(" "),
      state: checks.expectedState,
      nonce: checks.expectedNonce,
      code_challenge: await openid.calculatePKCECodeChallenge(checks.pkceCodeVerifier),
      code_challenge_method: "S256",
    });
    return { url, checks };
  }

  /** `callback` is the whole URL that the browser came back to. */
  async finish(oidc: OidcDocument, callback: URL, checks: Checks): Promise<PersonClaims> {
    const { nameClaim = "email", groupsClaim = "groups" } = oidc;
    const configuration = await this.#configurationOf(oidc);
    const tokens = await openid.authorizationCodeGrant(configuration, callback, checks).catch(explain);
    const signed = tokens.claims() as openid.IDToken;
    // Many providers keep the ID token small, and give the rest when asked.
    const asks = !(nameClaim in signed && groupsClaim in signed) && configuration.serverMetadata().userinfo_endpoint;
    const more = asks && (await openid.fetchUserInfo(configuration, tokens.access_token, signed.sub).catch(explain));
    const claims: Record<string, unknown> = { ...more, ...signed };
    return {
      subject: signed.sub,
      name: nameIn(claims, nameClaim, oidc.issuer),
      groups: [claims[groupsClaim]].flat().filter((group) => typeof group === "string"),
    };
  }

  #configurationOf(oidc: OidcDocument): Promise<openid.Configuration> {
    return this.#discovered.forceFetch(`${oidc.issuer} ${oidc.clientId}`, { context: oidc }).catch(explain);
  }

  #discover({ issuer, clientId }: OidcDocument): Promise<openid.Configuration> {
    const url = new URL(issuer);
    return openid.discovery(url, clientId, undefined, openid.None(), {
      [openid.customFetch]: this.#fetch,
      execute: [openid.enableNonRepudiationChecks, ...(url.protocol === "http:" ? [openid.allowInsecureRequests] : [])],
    });
  }

  readonly #fetch: openid.CustomFetch = async (url, { headers, body: form }) => {
    if (this.#open >= MAX_OPEN_REQUESTS)
      throw new PcxError("overloaded", `${MAX_OPEN_REQUESTS} sign-ins are waiting for the provider; try again`);
    this.#open++;
    try {
      const question = encodeGatewayRequest({ op: "oidc", url, headers, form: form?.toString() });
      const answer = await this.#requests.send({ tier: "gateway" }, question, { timeoutMs: TIMEOUT_MS });
      const { status, type, body } = decodeJson<ProviderReply>(answer);
      return new Response(body || null, { status, headers: { "content-type": type } });
    } finally {
      this.#open--;
    }
  };
}

function nameIn(claims: Record<string, unknown>, claim: string, issuer: string): string {
  const given = claims[claim];
  if (typeof given !== "string")
    throw new PcxError("denied", `the provider gave no ${claim} to name you by; check oidc.scopes and oidc.nameClaim`);
  if (claim === "email" && String(claims.email_verified) === "false")
    throw new PcxError("denied", "the provider has not verified your email address; verify it there first");
  const name = (isFromProvider(given) ? given : `${given}@${new URL(issuer).hostname}`).toLowerCase();
  if (PersonName.safeParse(name).success) return name;
  throw new PcxError("denied", `your ${claim} holds what a caller's name may not; set oidc.nameClaim to another claim`);
}

function explain(error: Error): never {
  const { cause } = error;
  const own = [error, cause].find((each) => each instanceof PcxError);
  if (own) throw new PcxError(own.code, `the provider cannot be asked: ${own.message}`);
  const refused = error instanceof openid.AuthorizationResponseError || error instanceof openid.ResponseBodyError;
  const words = refused
    ? [error.error, error.error_description]
    : [error.message, cause instanceof Response ? `${cause.status}` : cause instanceof Error && messageOf(cause)];
  const quoted = words.filter(Boolean).join(": ").slice(0, MAX_QUOTED_LENGTH);
  throw new PcxError(
    "upstream_failed",
    `the provider did not sign you in (${quoted}); try again, or have an operator check oidc in pcx.yaml`,
  );
}
