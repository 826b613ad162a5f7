import { hash, randomBytes } from "node:crypto";

export function newToken(): string {
  // Hex survives every place a token is put: a URL's password, a SigV4 key id, a shell.
  return `pcx_${randomBytes(24).toString("hex")}`;
}

export interface TokenDigest {
  /** Names the token in logs and commands. The same token always has the same id, so a revocation sticks to it. */
  readonly id: string;
  readonly hash: string;
}

export function digestToken(token: string): TokenDigest {
  const digest = hash("sha256", token);
  return { id: `tok_${hash("sha256", digest).slice(0, 16)}`, hash: digest };
}
