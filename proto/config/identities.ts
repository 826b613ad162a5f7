/** How a caller proves who it is with no pcx token. */
import { z } from "zod";
import { Name } from "../fields.ts";

export const MAX_IDENTITIES = 100;
export const MAX_SUBJECT_LENGTH = 512;

const Pattern = z.string().trim().min(1).max(MAX_SUBJECT_LENGTH);
const ClaimValue = z.union([Pattern, z.number(), z.boolean()]);
const Choices = z.array(ClaimValue).min(1).max(100);

/** Names hold dots, as `kubernetes.io` does, so a claim inside another is written as a mapping inside another. */
function claimsOf(levels: number): z.ZodType<ClaimPatterns, ClaimPatterns> {
  const inner = levels > 1 ? [claimsOf(levels - 1)] : [];
  return z.record(z.string(), z.union([ClaimValue, Choices, ...inner]));
}

type ClaimValue = z.infer<typeof ClaimValue>;
export interface ClaimPatterns {
  [name: string]: ClaimValue | ClaimValue[] | ClaimPatterns;
}

const JwtIdentity = z.strictObject({
  issuer: Name.describe("One of `issuers`."),
  subject: Pattern.describe("The JWT's `sub`. * stands for any characters."),
  claims: claimsOf(3).optional().describe("Further claims that must all fit. A list gives choices."),
});

const CertificateIdentity = z.strictObject({
  certificate: Pattern.describe("A URI or DNS name of the certificate, or CN=NAME. * stands for any characters."),
});

export const Identities = z.array(z.union([JwtIdentity, CertificateIdentity])).max(MAX_IDENTITIES);
