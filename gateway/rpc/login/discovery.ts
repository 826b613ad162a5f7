import {
  type AuthorizationServerMetadata,
  checkResourceAllowed,
  discoverAuthorizationServerMetadata,
  discoverOAuthProtectedResourceMetadata,
  extractWWWAuthenticateParams,
  type FetchLike,
  type OAuthProtectedResourceMetadata,
} from "@modelcontextprotocol/client";
import type { OAuth2 } from "../../../proto/config/credentials.ts";
import { PcxError } from "../../../proto/failure.ts";

/** An MCP server refuses this for lack of a token, and says where to get one. */
const PROBE = {
  method: "POST",
  headers: { "content-type": "application/json", accept: "application/json, text/event-stream" },
  body: JSON.stringify({ jsonrpc: "2.0", id: 0, method: "ping" }),
};

/** Where to log in to one API, and what to ask for. */
export interface Authority {
  readonly metadata: AuthorizationServerMetadata;
  readonly resource: string | undefined;
  readonly scope: string | undefined;
}

/** From `auth` if that names the endpoints, and otherwise from the API (RFC 9728) and its issuer (RFC 8414). */
export async function findAuthority(url: string, auth: OAuth2, fetchFn: FetchLike): Promise<Authority> {
  const ownScope = auth.scope === undefined ? undefined : [auth.scope].flat().join(" ");
  if (auth.authorizeUrl && auth.tokenUrl) {
    const endpoints = { authorization_endpoint: auth.authorizeUrl, token_endpoint: auth.tokenUrl };
    const metadata = { issuer: auth.issuer ?? "", ...endpoints, response_types_supported: ["code"] };
    return { metadata, resource: auth.params?.resource, scope: ownScope };
  }

  const challenge = auth.issuer ? {} : extractWWWAuthenticateParams(await fetchFn(url, PROBE));
  const about = await describeResource(url, challenge.resourceMetadataUrl, fetchFn);
  // Before RFC 9728, an MCP server was its own issuer.
  const issuer = auth.issuer ?? about?.authorization_servers?.[0] ?? new URL("/", url).href;
  const metadata = await discoverAuthorizationServerMetadata(issuer, { fetchFn });
  if (!metadata) {
    const why = `${new URL(issuer).host} does not say where to log in`;
    throw new PcxError("invalid", `${why}; give the connection's auth an issuer, or an authorizeUrl and a tokenUrl`);
  }
  for (const endpoint of [metadata.authorization_endpoint, metadata.token_endpoint]) requireAsSecure(endpoint, url);

  const scopes = (ownScope ?? challenge.scope)?.split(" ") ?? about?.scopes_supported ?? [];
  // Many issuers give a refresh token only for this. Alone, it would displace their default scope.
  const offline = scopes.length > 0 && metadata.scopes_supported?.includes("offline_access") ? ["offline_access"] : [];
  const scope = [...new Set([...scopes, ...offline])].join(" ") || undefined;
  return { metadata, resource: auth.params?.resource ?? about?.resource, scope };
}

/** For a URL that a server chose. Plain HTTP will do only if the connection's own `url` is that. */
export function requireAsSecure(chosen: string, url: string): void {
  const { protocol } = URL.parse(chosen) ?? {};
  if (protocol === "https:" || (protocol === "http:" && new URL(url).protocol === protocol)) return;
  throw new PcxError("denied", `denied: the server points to ${chosen.slice(0, 200)}, which is not an https URL`);
}

async function describeResource(
  url: string,
  resourceMetadataUrl: URL | undefined,
  fetchFn: FetchLike,
): Promise<OAuthProtectedResourceMetadata | undefined> {
  const about = await discoverOAuthProtectedResourceMetadata(url, { resourceMetadataUrl }, fetchFn).catch(
    // The server need not have any, unless it has said where it is.
    (error: unknown) => (error instanceof PcxError || resourceMetadataUrl ? Promise.reject(error) : undefined),
  );
  // Otherwise a server could have pcx fetch it a token for another.
  if (!about || checkResourceAllowed({ requestedResource: url, configuredResource: about.resource })) return about;
  const why = `the server asks for a token for ${about.resource.slice(0, 200)}, which does not hold the connection's url`;
  throw new PcxError("denied", `denied: ${why}`);
}
