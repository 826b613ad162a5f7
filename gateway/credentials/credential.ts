import type { ConnectionSecret } from "../../proto/config/connection.ts";
import type { ConnectionDocument } from "../../proto/config/documents.ts";
import type { Resolved } from "../../proto/config/secret-reference.ts";
import type { RawHeaders } from "../http/headers.ts";
import { nameOfPair, withoutPairs } from "../http/query.ts";
import type { Body } from "../http/request.ts";
import type { Destination } from "../upstream/destination.ts";
import type { Grant } from "./grant.ts";
import type { AccessToken, Renewer } from "./token-store.ts";

/** What a connection's `auth` adds to each request. */
export interface Credential {
  readonly headers: RawHeaders;
  readonly query?: { readonly name: string; readonly pair: string };
  /** How it obtains tokens, which are bearer tokens unless it signs. Renewing, sharing and masking come with this. */
  readonly grant?: Grant | Renewer | undefined;
  readonly sign?: Signer;
  /** What its upstream answers to a credential that is out of date, besides 401. */
  readonly refusalStatus?: number;
  /** The service whose form of error its callers read. */
  readonly awsService?: string | undefined;
  /** What must never come back. A key that only signs is never sent, so no upstream can echo it. */
  readonly secrets: readonly string[];
}

/** As much of a connection as obtaining its tokens needs. */
export interface CredentialHolder {
  readonly document: ConnectionDocument;
  readonly secret: Resolved<ConnectionSecret>;
  readonly destination: Destination;
  readonly credential: Credential;
  /** The credential's, and those of its fixed headers. */
  readonly secrets: readonly string[];
}

export interface UnsignedRequest {
  readonly method: string;
  readonly origin: string;
  readonly target: string;
  readonly headers: RawHeaders;
  readonly body: Body;
  /** Holds a body that is still arriving, for a signature that covers it. */
  readBody(maxBytes: number): Promise<Buffer>;
}

export type Signer = (
  request: UnsignedRequest,
  token?: AccessToken,
) => Promise<Pick<UnsignedRequest, "target" | "headers">>;

/** A request that was refused for its credential was not acted on, whatever its method. */
export function isRefusal({ refusalStatus }: Credential, status: number): boolean {
  return status === 401 || status === refusalStatus;
}

/** The query with the credential's key, in place of any pair of that name. */
export function withKey(credential: Credential, query: string | undefined): string | undefined {
  if (!credential.query) return query;
  const others = withoutKey(credential, query);
  return others ? `${others}&${credential.query.pair}` : credential.query.pair;
}

export function withoutKey(credential: Credential, query: string | undefined): string | undefined {
  const name = credential.query?.name.toLowerCase();
  return name === undefined ? query : withoutPairs(query, (pair) => nameOfPair(pair) === name);
}
