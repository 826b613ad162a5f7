import { sign } from "node:crypto";

/** A JWT signed with RS256, for a token endpoint. */
export function signJwt(claims: object, privateKey: string, keyId?: string): string {
  const signed = [{ alg: "RS256", typ: "JWT", kid: keyId }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
}
