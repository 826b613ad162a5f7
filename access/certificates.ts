// Makes the CA's certificate and those that it signs. The library is large, so this is imported only when needed.
import "reflect-metadata";
import { createPrivateKey, createPublicKey, generateKeyPairSync, randomBytes, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import { CURVES } from "../proto/config/ca.ts";
import type { TlsIdentity } from "../proto/config/settings.ts";
import { DAY, HOUR } from "../proto/units.ts";

export const CA_LIFE_MS = 3650 * DAY;
export const HOST_CERTIFICATE_LIFE_MS = DAY;
/** For clients whose clocks are behind. */
const BACKDATE_MS = HOUR;
const MAX_COMMON_NAME_LENGTH = 64;
/** Browsers' rules give each curve one hash. P-256 and RSA take SHA-256. */
const HASH_BY_CURVE: Readonly<Record<string, string>> = { "P-384": "SHA-384", "P-521": "SHA-512" };

/** A certificate's signer. */
export interface Issuer {
  readonly name: x509.Name;
  readonly keyId: string | undefined;
  readonly key: webcrypto.CryptoKey;
  readonly notAfter: Date;
}

export function newPrivateKey(): string {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return privateKey.export({ type: "pkcs8", format: "pem" }) as string;
}

export async function issuerOf({ cert, key }: TlsIdentity): Promise<Issuer> {
  const certificate = new x509.X509Certificate(cert);
  const keyId = certificate.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  return { name: certificate.subjectName, keyId, key: await signingKeyOf(key), notAfter: certificate.notAfter };
}

/** A new root. Its name is its own, since verifiers look an issuer up by name. */
export async function createCa(): Promise<TlsIdentity> {
  const key = newPrivateKey();
  const name = new x509.Name([{ O: ["pcx"] }, { CN: [`pcx CA ${randomBytes(4).toString("hex")}`] }]);
  const notAfter = new Date(Date.now() + CA_LIFE_MS);
  const self = { name, keyId: undefined, key: await signingKeyOf(key), notAfter };
  return { cert: await sign(self, { name, key, notAfter, extensions: caExtensions() }), key };
}

/** The same CA as a certificate of another's, so that a client which trusts only that other accepts what it signs. */
export function crossSign({ cert, key }: TlsIdentity, issuer: Issuer): Promise<string> {
  const { subjectName: name, notAfter } = new x509.X509Certificate(cert);
  return sign(issuer, { name, key, notAfter, extensions: caExtensions() });
}

/** For one host name, or one IP address without brackets. */
export function issueForHost(host: string, key: string, issuer: Issuer): Promise<string> {
  return sign(issuer, {
    name: new x509.Name([{ O: ["pcx"] }, ...(host.length > MAX_COMMON_NAME_LENGTH ? [] : [{ CN: [host] }])]),
    key,
    notAfter: new Date(Date.now() + HOST_CERTIFICATE_LIFE_MS),
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: isIP(host) ? "ip" : "dns", value: host }]),
    ],
  });
}

/** One CA may stand below it: its successor. */
function caExtensions(): x509.Extension[] {
  return [
    new x509.BasicConstraintsExtension(true, 1, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
  ];
}

interface Subject {
  readonly name: x509.Name;
  /** Its private key. */
  readonly key: string;
  readonly notAfter: Date;
  readonly extensions: readonly x509.Extension[];
}

/** Strict verifiers, such as Python's, require both key identifiers. */
async function sign(issuer: Issuer, { name, key, notAfter, extensions }: Subject): Promise<string> {
  const publicKey = new x509.PublicKey(createPublicKey(key).export({ type: "spki", format: "der" }));
  const subjectKeyId = await x509.SubjectKeyIdentifierExtension.create(publicKey);
  const issuerKeyId = issuer.keyId ? [new x509.AuthorityKeyIdentifierExtension(issuer.keyId)] : [];
  const { name: algorithm, namedCurve } = issuer.key.algorithm as webcrypto.EcKeyAlgorithm;
  const certificate = await x509.X509CertificateGenerator.create({
    subject: name,
    issuer: issuer.name,
    notBefore: new Date(Date.now() - BACKDATE_MS),
    notAfter: notAfter < issuer.notAfter ? notAfter : issuer.notAfter,
    publicKey,
    signingKey: issuer.key,
    signingAlgorithm: { name: algorithm, hash: HASH_BY_CURVE[namedCurve] ?? "SHA-256" },
    extensions: [...extensions, subjectKeyId, ...issuerKeyId],
  });
  return `${certificate.toString("pem")}\n`;
}

function signingKeyOf(pem: string): Promise<webcrypto.CryptoKey> {
  const key = createPrivateKey(pem);
  const curve = key.asymmetricKeyDetails?.namedCurve;
  const algorithm = curve
    ? { name: "ECDSA", namedCurve: CURVES[curve] as string }
    : { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };
  return webcrypto.subtle.importKey("pkcs8", key.export({ type: "pkcs8", format: "der" }), algorithm, false, ["sign"]);
}
