/** The certificate authority whose certificates gateways show in intercepted tunnels. */
import { X509Certificate } from "node:crypto";
import { z } from "zod";
import { KiB } from "../units.ts";
import { certificateIn, keyIn, PrivateKey } from "./credentials.ts";

export const MAX_CA_LENGTH = 64 * KiB;

/** Web Crypto's names for the curves that every TLS client takes. */
export const CURVES: Readonly<Record<string, string>> = { prime256v1: "P-256", secp384r1: "P-384", secp521r1: "P-521" };
const MIN_RSA_BITS = 2048;

/** There is one for the fleet. All its text is PEM. */
export interface CaDocument {
  /** `file` for the operator's own. */
  readonly owner: "file" | "api";
  /** Its key, which `secret` names, signs the certificates of hosts. */
  readonly certificate: string;
  /** What gateways send after a host's certificate, to lead a client to a root that it trusts. */
  readonly chain: readonly string[];
  /** Exported after `certificate`: the CA before the last rotation, or the rest of the operator's `cert`. */
  readonly others: readonly string[];
  readonly secret: string;
}

/** Only the certificates, so that a key which was saved in the same file is never stored or shown with them. */
export function certificatesIn(pem: string): X509Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  return blocks.map((block) => new X509Certificate(block));
}

function whyUnusable(pem: string): string | undefined {
  try {
    const [first] = certificatesIn(pem);
    if (!first) return "holds no certificate in PEM form";
    if (!first.ca)
      return "begins with a certificate that may not sign others; give a CA's, with CA:TRUE and keyCertSign";
    const { asymmetricKeyType: type, asymmetricKeyDetails: { modulusLength = 0, namedCurve = "" } = {} } =
      first.publicKey;
    if (type === "rsa" ? modulusLength >= MIN_RSA_BITS : namedCurve in CURVES) return undefined;
    return `has a key that some clients refuse; use RSA of ${MIN_RSA_BITS} bits or more, or P-256, P-384 or P-521`;
  } catch {
    return "holds a damaged certificate";
  }
}

export const CaSpec = z
  .strictObject({
    cert: z
      .string()
      .max(MAX_CA_LENGTH)
      .superRefine((pem, context) => {
        const message = whyUnusable(pem);
        if (message) context.addIssue({ code: "custom", message });
      })
      .describe("The CA's certificate, then any intermediates and roots that clients should be given."),
    key: PrivateKey.describe("Its private key. Stored sealed."),
  })
  .superRefine(({ cert, key }, context) => {
    const privateKey = keyIn(key);
    if (privateKey && certificateIn(cert)?.checkPrivateKey(privateKey) === false)
      context.addIssue({ code: "custom", path: ["key"], message: "is not the key of the first certificate in cert" });
  });
export type CaSpec = z.infer<typeof CaSpec>;

/** What clients should trust. */
export function trustedCertificates({ certificate, others }: CaDocument): string {
  return [certificate, ...others].join("");
}
