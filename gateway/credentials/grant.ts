import { KiB } from "../../proto/units.ts";
import type { RawHeaders } from "../http/headers.ts";

export const MAX_TOKEN_LENGTH = 16 * KiB;

interface TokenRequest {
  readonly url: URL;
  readonly headers: RawHeaders;
  readonly body: string;
  /** What an error reply may not be quoted with. */
  readonly secrets: readonly string[];
}

export interface SigningKeys {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
}

export interface Issued {
  readonly accessToken: string;
  readonly lifeMs: number | undefined;
  readonly refreshToken?: string | undefined;
  /** AWS's, whose session token is the access token. */
  readonly signingKeys?: SigningKeys | undefined;
}

export type Fields = Readonly<Record<string, unknown>>;

/** One way of trading a lasting credential for a token. */
export interface Grant {
  readonly url: URL;
  /** The refresh token in the configuration. A grant that has one is never used without the store. */
  readonly firstRefreshToken?: string | undefined;
  /** A file of the gateway's machine. It is read for each request, since whoever projects it also replaces it. */
  readonly tokenFile?: string | undefined;
  /** `fileToken` is what `tokenFile` holds, or empty. */
  request(refreshToken: string | undefined, fileToken: string): TokenRequest;
  /** What to do when the issuer refuses it, in place of the usual advice. */
  readonly advice?: string;
  /** Undefined if the reply holds no token. */
  read(reply: Fields): Issued | undefined;
}

/** It goes into a header. */
export function isToken(value: unknown): value is string {
  return typeof value === "string" && value.length <= MAX_TOKEN_LENGTH && /^[\x20-\x7e]+$/.test(value);
}

export function positive(ms: number): number | undefined {
  return ms > 0 && Number.isFinite(ms) ? ms : undefined;
}
