/** The credential that signs each request as a webhook: https://www.standardwebhooks.com */
import { z } from "zod";
import { Key } from "./credentials.ts";
import { orReference, type Resolved } from "./secret-reference.ts";

export const WEBHOOK_ID_HEADER = "webhook-id";
const PREFIX = "whsec_";
/** The least that the specification allows. */
const MIN_KEY_BYTES = 24;

export function signingKeyOf(secret: string): Buffer {
  return Buffer.from(secret.startsWith(PREFIX) ? secret.slice(PREFIX.length) : secret, "base64");
}

function isWellFormed(secret: string): boolean {
  return /^(whsec_)?[A-Za-z\d+/]+={0,2}$/.test(secret) && signingKeyOf(secret).length >= MIN_KEY_BYTES;
}

/** With no prefix, the specification's libraries still decode a secret, while some senders use its text as the key. */
export function verifyingKeysOf(secret: string): Buffer[] {
  if (secret.startsWith(PREFIX)) return [signingKeyOf(secret)];
  return isWellFormed(secret) ? [signingKeyOf(secret), Buffer.from(secret)] : [Buffer.from(secret)];
}

const Secret = Key.refine(
  isWellFormed,
  `must be ${PREFIX} and then ${MIN_KEY_BYTES} or more bytes in base64; \`openssl rand -base64 32\` makes those`,
);

export const StandardWebhooks = z.strictObject({
  type: z.literal("standard-webhooks"),
  secret: orReference(Secret),
  previousSecret: orReference(Secret).optional().describe("Signs too, until the receiver has the new secret."),
});
export type StandardWebhooks = Resolved<z.infer<typeof StandardWebhooks>>;
