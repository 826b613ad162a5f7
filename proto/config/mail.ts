import { domainToASCII } from "node:url";
import { z } from "zod";
import { checkedText, listOf, numeric } from "../fields.ts";
import { parseHostRule } from "./rule-syntax.ts";

export interface Mailbox {
  readonly name: string;
  /** With its domain in lower-case ASCII. */
  readonly address: string;
}

export const MAX_ADDRESS_BYTES = 254;
const MAX_NAME_LENGTH = 200;
// No quotes, `%` or `!`: by those a server may route to another domain than the one that the rules saw.
const LOCAL_PART = /^[\p{L}\p{M}\p{N}#$&'*+/=?^_`{|}~.-]+$/u;

/** One `ada@example.com` or `Ada <ada@example.com>`, and nothing else. */
export function parseMailbox(text: string): Mailbox | undefined {
  const written = text.trim();
  if (/[\p{Cc}\u2028\u2029]/u.test(written)) return undefined;
  const opening = written.endsWith(">") ? written.lastIndexOf("<") : -1;
  const label = written.slice(0, Math.max(opening, 0)).trim();
  const quoted = /^"((?:[^"\\]|\\.)*)"$/.exec(label)?.[1];
  // Unquoted, these mean that a list was written as one text.
  if (label.length > MAX_NAME_LENGTH || (quoted === undefined && /[<>@]/.test(label))) return undefined;

  const [local = "", domain = "", ...more] = (opening < 0 ? written : written.slice(opening + 1, -1)).split("@");
  const ascii = /[/\\?#%]/.test(domain) ? "" : domainToASCII(domain);
  const address = `${local}@${ascii}`;
  const valid =
    more.length === 0 &&
    Buffer.byteLength(address) <= MAX_ADDRESS_BYTES &&
    LOCAL_PART.test(local) &&
    !local.split(".").includes("") &&
    /^[a-z\d-]+(\.[a-z\d-]+)*$/.test(ascii);
  return valid ? { name: quoted?.replace(/\\(.)/g, "$1") ?? label, address } : undefined;
}

export const MAILBOX_FORM = "one address, such as ada@example.com or Ada <ada@example.com>";

export const From = checkedText((text) => (parseMailbox(text) ? undefined : `write ${MAILBOX_FORM}`));

export const EHLO_NAME = /^(?=.{1,253}$)[a-z\d-]+(\.[a-z\d-]+)+$/i;

export const MailRules = z.strictObject({
  senders: listOf(z.string().regex(/^[^\s<>@]+@[^\s<>@]+$/, "write an address, in which * is any characters")).describe(
    "Addresses that a mail may be from, besides `from`.",
  ),
  recipientDomains: listOf(
    checkedText((text) =>
      parseHostRule(text) && !text.includes(":")
        ? undefined
        : `"${text}" is not a domain, such as example.com or *.example.com`,
    ),
  ).describe("Default: all."),
  attempts: numeric(z.int().min(1).max(10)).optional().describe("Tries after a temporary failure. Default: 3 in all."),
  starttls: z
    .boolean()
    .optional()
    .describe("With false, mail goes with no TLS to a relay in `private`, and with no `auth`. Default: true."),
  ehlo: z
    .string()
    .regex(EHLO_NAME, "write a full domain name, such as mail.example.com")
    .optional()
    .describe(
      "The name that pcx greets the server with. Default: the machine's full name, or else the sender's domain.",
    ),
});
export type MailRules = z.infer<typeof MailRules>;

export function isMailUrl(url: string): boolean {
  return /^\s*smtps?:/i.test(url);
}

interface MailKeys {
  readonly env?: unknown;
  readonly url?: string | undefined;
  readonly auth?: { readonly type?: string } | undefined;
  readonly from?: unknown;
  readonly mail?: Pick<MailRules, "starttls"> | undefined;
  readonly private?: readonly string[] | undefined;
  readonly tls?: unknown;
  readonly idempotencyHeader?: unknown;
  readonly allow?: unknown;
  readonly headers?: unknown;
  readonly http2?: unknown;
}

const HTTP_KEYS = ["allow", "headers", "http2", "env", "idempotencyHeader"] as const;

/** Keeps the keys for mail and those for HTTP apart. */
export function checkMailKeys(spec: MailKeys, context: z.RefinementCtx): void {
  const complain = (path: string[], message: string): void => context.addIssue({ code: "custom", path, message });
  const { url = "", auth } = spec;
  // `pcx check` leaves a URL that it cannot fill in as it is written.
  if (url.startsWith("${")) return;
  const isMail = isMailUrl(url);
  for (const key of isMail ? HTTP_KEYS : (["from", "mail"] as const)) {
    if (spec[key] !== undefined) complain([key], `goes only with ${isMail ? "an http" : "an smtp"} url; remove it`);
  }
  if (isMail && auth && auth.type !== "basic" && auth.type !== "oauth2")
    complain(["auth", "type"], "a mail server takes basic or oauth2");
  if (!isMail || spec.mail?.starttls !== false) return;
  const refuse = (why: string): void => complain(["mail", "starttls"], `is false, ${why}`);
  if (/^\s*smtps:/i.test(url)) refuse("and smtps:// is always TLS; write smtp://");
  if (!spec.private?.length) refuse("which is only for a relay inside your network; give its range under private");
  if (auth) refuse("so the credential would be sent unencrypted; remove auth, or use TLS");
  if (spec.tls) refuse("so tls has no use; remove one of them");
}
