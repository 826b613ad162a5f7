/** An issuer of workloads' JWTs, as a cluster or a CI service is. */
import { generateKeyPairSync, type KeyObject, randomUUID } from "node:crypto";
import { type JWTPayload, SignJWT } from "jose";
import type { Certificate } from "./certificates.ts";
import { LOOPBACK, startUpstream, type Upstream } from "./upstream.ts";

export interface SigningKey {
  readonly jwk: { readonly kid?: string };
  readonly privateKey: KeyObject;
  readonly alg: string;
}

export function makeKey(alg: "ES256" | "RS256" | "EdDSA" = "ES256"): SigningKey {
  const { publicKey, privateKey } = {
    ES256: () => generateKeyPairSync("ec", { namedCurve: "P-256" }),
    RS256: () => generateKeyPairSync("rsa", { modulusLength: 2048 }),
    EdDSA: () => generateKeyPairSync("ed25519"),
  }[alg]();
  return { jwk: { ...publicKey.export({ format: "jwk" }), kid: randomUUID() }, privateKey, alg };
}

/** For the audience `pcx` and for ten minutes, unless the claims say otherwise. */
export function signJwt({ jwk: { kid }, privateKey, alg }: SigningKey, claims: JWTPayload): Promise<string> {
  const usual = { aud: ["pcx"], exp: Math.floor(Date.now() / 1000) + 600, jti: randomUUID() };
  return new SignJWT({ ...usual, ...claims }).setProtectedHeader({ alg, kid }).sign(privateKey);
}

export interface TestIssuer extends Upstream {
  /** Those that it publishes. The last one signs. */
  readonly keys: SigningKey[];
  /** Its entry under `issuers`. */
  readonly spec: { url: string; audience: string; private: string[]; tls?: { ca: string } };
  isDown: boolean;
  sign(subject: string, claims?: JWTPayload): Promise<string>;
  fetchesOfKeys(): number;
}

export async function startIssuer(tls?: Certificate): Promise<TestIssuer> {
  const keys = [makeKey()];
  const server = await startUpstream(
    ({ url: path }, response) => {
      const pages: Record<string, object> = {
        "/.well-known/openid-configuration": { issuer: url, jwks_uri: `${url}/openid/v1/jwks` },
        "/openid/v1/jwks": { keys: keys.map(({ jwk }) => jwk) },
      };
      const page = pages[path ?? ""];
      response.writeHead(issuer.isDown ? 503 : page ? 200 : 404).end(JSON.stringify(page));
    },
    { tls },
  );
  const { url, seen } = server;
  const issuer: TestIssuer = {
    ...server,
    keys,
    spec: { url, audience: "pcx", private: LOOPBACK, tls: tls && { ca: tls.ca } },
    isDown: false,
    sign: (sub, claims) => signJwt(keys.at(-1) as SigningKey, { iss: url, sub, ...claims }),
    fetchesOfKeys: () => seen.filter(({ url }) => url.endsWith("/jwks")).length,
  };
  return issuer;
}
