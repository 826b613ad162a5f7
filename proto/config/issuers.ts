/** Those who sign callers' JWTs, and their keys. */
import { z } from "zod";
import { AddressRange, checkedText, listOf } from "../fields.ts";
import { MiB } from "../units.ts";
import { Certificates } from "./credentials.ts";
import { IssuerUrl, isSecureUrl } from "./oidc.ts";

export const MAX_KEYS = 100;

const Member = z.string().max(2048).optional();
/** Only these members are kept, so no private part is ever stored. */
const PublicKey = z.object({
  kty: z.enum(["RSA", "EC", "OKP"]),
  use: z.literal("sig").optional(),
  ...{ kid: Member, alg: Member, n: Member, e: Member, crv: Member, x: Member, y: Member },
});
export type PublicKey = z.infer<typeof PublicKey>;

export const NO_KEYS = "holds no public RSA, EC or OKP key for signatures";

/** The signing keys of a JSON Web Key Set, in a fixed order. */
export function keysIn(jwks: string): PublicKey[] {
  const listed = memberOf(jwks, "keys");
  if (!Array.isArray(listed)) throw new Error("is not a JSON Web Key Set");
  const keys = listed.flatMap((key) => signingKeyIn(key) ?? []);
  if (keys.length > MAX_KEYS) throw new Error(`holds over ${MAX_KEYS} keys`);
  return keys.sort((one, other) => (JSON.stringify(one) < JSON.stringify(other) ? -1 : 1));
}

function signingKeyIn(listed: unknown): PublicKey | undefined {
  // Some issuers write every member that their type of key could have, and the unused ones as null.
  const members = Object.fromEntries(Object.entries(listed ?? {}).filter(([, value]) => value !== null));
  const { key_ops: uses = ["verify"] } = members;
  return Array.isArray(uses) && uses.includes("verify") ? PublicKey.safeParse(members).data : undefined;
}

/** Undefined if the text is no JSON object. */
export function memberOf(json: string, name: string): unknown {
  try {
    return JSON.parse(json)[name];
  } catch {
    return undefined;
  }
}

export function isKeysUrl(jwks: string): boolean {
  return /^https?:\/\//i.test(jwks);
}

const Jwks = checkedText((text) => {
  if (isKeysUrl(text)) return isSecureUrl(text) ? undefined : "write an https:// URL; http:// is for loopback alone";
  try {
    return keysIn(text).length > 0 ? undefined : NO_KEYS;
  } catch (error) {
    return (error as Error).message;
  }
}).max(MiB);

const Audience = z.string().trim().min(1).max(2000);

export const IssuerSpec = z.strictObject({
  url: IssuerUrl.describe("The `iss` of its JWTs."),
  audience: z.union([Audience, z.array(Audience).min(1).max(100)]).describe("A JWT's `aud` must hold one of these."),
  jwks: Jwks.optional().describe("Its keys: a URL, or a file's path or text. Default: by discovery from url."),
  private: listOf(AddressRange).describe("Inside ranges that its keys may be fetched from."),
  tls: z.strictObject({ ca: Certificates }).optional(),
});
export type IssuerSpec = z.infer<typeof IssuerSpec>;

/** `jwks` is only ever a URL here. With `hasFixedKeys`, the file gave the keys, and nothing is fetched. */
export type IssuerDocument = IssuerSpec & { readonly name: string; readonly hasFixedKeys?: true };

/** They are part of the configuration, so every process has them on its disk, and none waits for the issuer. */
export interface IssuerKeysDocument {
  readonly keys: readonly PublicKey[];
}

/** Issuers differ on a final slash, and so do those who write their URLs down. */
export function comparableIssuer(url: string): string {
  return url.trim().replace(/\/$/, "");
}

/** Has a gateway fetch an issuer's keys. The answer is an `IssuerKeysDocument`. */
export interface IssuerKeysRequest {
  readonly op: "keys";
  readonly issuer: IssuerDocument;
}

export const IssuerInfo = z.object({
  name: z.string(),
  url: z.string(),
  audience: z.array(z.string()),
  keys: z.array(z.string()).describe("The ids of the keys in force. None until they have been fetched."),
});
export type IssuerInfo = z.infer<typeof IssuerInfo>;
