import {
  type AuthorizationServerMetadata,
  type FetchLike,
  registerClient,
  resolveClientMetadata,
  selectClientAuthMethod,
  startAuthorization,
} from "@modelcontextprotocol/client";
import { loginBinding } from "../../../access/connection-secret.ts";
import type { Keyring } from "../../../access/keyring.ts";
import type { Replica } from "../../../mesh/replica.ts";
import type { OAuth2 } from "../../../proto/config/credentials.ts";
import { Documents } from "../../../proto/config/documents.ts";
import {
  type Login,
  type LoginAttempt,
  type LoginClient,
  type LoginRequest,
  loginSettingsOf,
} from "../../../proto/config/login.ts";
import { isMailUrl } from "../../../proto/config/mail.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { noReply } from "../../../proto/gateway/no-reply.ts";
import { formatDuration, SECOND } from "../../../proto/units.ts";
import { type Grant, isToken } from "../../credentials/grant.ts";
import { clientOf } from "../../credentials/login.ts";
import { destinationFor } from "../../credentials/token-endpoint.ts";
import type { TokenSources } from "../../credentials/token-sources.ts";
import { oauth2 } from "../../credentials/types/oauth2.ts";
import { timeoutsOf } from "../../limits/timeouts.ts";
import type { Fetcher } from "../../pipeline/fetch.ts";
import type { Connection } from "../../policy/connection.ts";
import type { Policy } from "../../policy/policy.ts";
import type { FetchedSecrets } from "../../secret-managers/fetched-secrets.ts";
import { type Authority, findAuthority, requireAsSecure } from "./discovery.ts";

export const MAX_WAIT_MS = 10 * SECOND;
const MAX_QUOTED_LENGTH = 300;
/** A public client comes first: it has no secret that could expire. */
const CLIENT_AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"];

interface Deps {
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly policy: Policy;
  readonly fetcher: Fetcher;
  readonly tokens: TokenSources;
  readonly secrets: FetchedSecrets;
}

/** What `finish` needs of `begin`. */
interface Attempt {
  readonly client: LoginClient;
  readonly redirectUri: string;
  readonly codeVerifier: string;
  /** Empty if only the endpoints are known. */
  readonly issuer: string;
  readonly authorizeUrl: string;
  readonly promisesIss: boolean;
}

/** Takes one step of a login. Any gateway may take either, since the host keeps the attempt in between. */
export async function answerForLogin(question: LoginRequest, deps: Deps): Promise<LoginAttempt | string> {
  const { replica, keyring, policy, secrets } = deps;
  await replica.catchUp();
  const configured = policy.connections.get(question.workspace, question.connection);
  if (!configured) throw new PcxError("not_found", `connection ${question.connection} has just been removed`);
  const connection = await secrets.resolve(configured);
  const auth = loginSettingsOf(connection.secret.auth);
  if (!auth || (isMailUrl(connection.document.url) && !auth.authorizeUrl && !auth.issuer)) {
    const advice = "give it `auth: { type: oauth2 }`, with an authorizeUrl if it has a tokenUrl";
    throw new PcxError("invalid", `connection ${connection.name} takes no login; ${advice}`);
  }
  const binding = loginBinding(connection.document);
  const keyId = keyring.inUse(new Documents(replica));
  const seal = (secret: Attempt | Login): string => keyring.seal(keyId, binding, secret).toString("base64");

  if (question.step === "finish") {
    const attempt = keyring.open(binding, Buffer.from(question.attempt, "base64")) as Attempt;
    return seal(await finish(connection, auth, attempt, new URL(question.callback).searchParams, deps));
  }
  const { url, attempt } = await begin(connection, auth, question.redirectUri, deps).catch((error: unknown) => {
    const why = error instanceof PcxError ? error.message : quoted(messageOf(error));
    const code = error instanceof PcxError ? error.code : "upstream_failed";
    throw new PcxError(code, `${why}; the login to connection ${connection.name} did not begin`);
  });
  return { url: url.href, attempt: seal(attempt) };
}

async function begin(
  connection: Connection,
  auth: OAuth2,
  redirectUri: string,
  deps: Deps,
): Promise<{ url: URL; attempt: Attempt }> {
  const fetchFn = guardedFetch(connection, auth, deps);
  const authority = await findAuthority(connection.document.url, auth, fetchFn);
  const { metadata, resource, scope } = authority;
  const clientInformation =
    auth.clientId === undefined
      ? await register(authority, redirectUri, fetchFn)
      : { client_id: `${auth.clientId}`, client_secret: auth.clientSecret };
  const method = selectClientAuthMethod(clientInformation, metadata.token_endpoint_auth_methods_supported ?? []);
  const { client_id: clientId, client_secret: clientSecret } = clientInformation;
  const client: LoginClient = {
    tokenUrl: metadata.token_endpoint,
    clientAuth: method === "client_secret_post" ? "body" : "basic",
    registered:
      auth.clientId === undefined
        ? { clientId, clientSecret: method === "none" ? undefined : clientSecret }
        : undefined,
    resource,
  };

  const asked = { metadata, clientInformation, redirectUrl: redirectUri, scope, resource };
  const { authorizationUrl: url, codeVerifier } = await startAuthorization(metadata.authorization_endpoint, asked);
  for (const [name, value] of Object.entries(auth.authorizeParams ?? {})) {
    if (name === "prompt" || !url.searchParams.has(name)) url.searchParams.set(name, value);
  }
  return { url, attempt: { client, redirectUri, codeVerifier, ...issuerOf(metadata) } };
}

function issuerOf(metadata: AuthorizationServerMetadata): Pick<Attempt, "issuer" | "authorizeUrl" | "promisesIss"> {
  const { issuer, authorization_endpoint: authorizeUrl, authorization_response_iss_parameter_supported } = metadata;
  return { issuer, authorizeUrl, promisesIss: authorization_response_iss_parameter_supported === true };
}

/** RFC 7591. */
function register(
  { metadata, scope }: Authority,
  redirectUrl: string,
  fetchFn: FetchLike,
): ReturnType<typeof registerClient> {
  if (!metadata.registration_endpoint) {
    const advice = `register one there with the redirect URI ${redirectUrl}, and put its clientId and clientSecret in auth`;
    throw new PcxError("invalid", `${quoted(metadata.issuer)} lets no client register itself; ${advice}`);
  }
  const supported = metadata.token_endpoint_auth_methods_supported;
  const clientMetadata = {
    client_name: "pcx",
    redirect_uris: [redirectUrl],
    response_types: ["code"],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: CLIENT_AUTH_METHODS.find((method) => supported?.includes(method)),
  };
  return registerClient(metadata.issuer, {
    metadata,
    clientMetadata: resolveClientMetadata({ clientMetadata, redirectUrl }),
    scope,
    fetchFn,
  });
}

/** Trades the code as a refresh will be traded, so a client that cannot sign in fails now and not in an hour. */
async function finish(
  connection: Connection,
  auth: OAuth2,
  attempt: Attempt,
  answer: URLSearchParams,
  { tokens }: Deps,
): Promise<Login> {
  const { client, redirectUri, codeVerifier } = attempt;
  requireIssuer(attempt, answer.get("iss"));
  const code = answer.get("code");
  if (!code) {
    const why = quoted([answer.get("error") ?? "no code", answer.get("error_description")].filter(Boolean).join(": "));
    throw new PcxError("denied", `denied: the issuer did not log you in (${why}); try again`);
  }
  const settings = clientOf(auth, client);
  const trade = { grant_type: "authorization_code", code, code_verifier: codeVerifier, redirect_uri: redirectUri };
  const { grant } = oauth2({ ...settings, params: { ...settings.params, ...trade } });
  const read: Grant["read"] = (reply) => {
    const issued = grant.read(reply);
    return issued && { ...issued, refreshToken: isToken(reply.refresh_token) ? reply.refresh_token : undefined };
  };
  const askedAt = Date.now();
  const advice = "check the connection's auth, and log in again";
  const { accessToken, refreshToken, lifeMs } = await tokens.askOnce(connection, { ...grant, read, advice });
  return refreshToken ? { ...client, refreshToken } : { ...client, accessToken, expiresAt: lifeMs && askedAt + lifeMs };
}

/** RFC 9207: a code from one issuer must not be handed to another. */
function requireIssuer({ issuer, authorizeUrl, promisesIss }: Attempt, iss: string | null): void {
  const { origin } = new URL(authorizeUrl);
  if (iss === null ? !promisesIss : issuer ? iss === issuer : URL.parse(iss)?.origin === origin) return;
  const why = `the answer is from ${iss === null ? "an unnamed issuer" : quoted(iss)}, and the login began at ${issuer || origin}`;
  throw new PcxError("denied", `denied: ${why}${issuer ? "" : "; if that is right, put it in auth.issuer"}`);
}

/** The server chooses these URLs, so each passes the guard with the connection's own `private` ranges, and is logged. */
function guardedFetch(connection: Connection, auth: OAuth2, { fetcher }: Deps): FetchLike {
  const { workspace, name, limits } = connection.document;
  return async (chosen, { method = "GET", headers, body } = {}) => {
    const url = new URL(chosen);
    if (url.origin !== URL.parse(auth.issuer ?? "")?.origin) requireAsSecure(url.href, connection.document.url);
    const { record, reply } = await fetcher.fetchDirect({
      logAs: { workspace, caller: "pcx", rule: "login", connection: name },
      destination: destinationFor(connection, url),
      timeouts: timeoutsOf({ connect: limits?.connect }),
      timeout: { ms: MAX_WAIT_MS, detail: `${url.host} did not answer within ${formatDuration(MAX_WAIT_MS)}` },
      method,
      target: url.pathname + url.search,
      headers: [...new Headers(headers)].flat(),
      body: body?.toString(),
    });
    if (!reply) throw noReply(record);
    const head = { status: reply.status, headers: reply.headers as [string, string][] };
    return new Response(reply.body.length > 0 ? reply.body.toString() : null, head);
  };
}

function quoted(text: string): string {
  return text.replace(/[^\x20-\x7e]+/g, " ").slice(0, MAX_QUOTED_LENGTH);
}
