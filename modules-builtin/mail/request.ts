import { ModuleError } from "../../bindings/typescript/index.ts";
import { MAILBOX_FORM, type Mailbox, parseMailbox } from "../../proto/config/mail.ts";
import type { Attachment, Mail } from "../../proto/module/mail-port.ts";

export const MAX_ADDRESSES = 500;
export const MAX_ATTACHMENTS = 100;
export const MAX_HEADERS = 50;
/** A header's line holds 998 characters, and a long word cannot be folded. */
export const MAX_LINE_LENGTH = 900;
export const MAX_FILENAME_LENGTH = 255;

const FREE_HEADERS = /^(in-reply-to|references|auto-submitted|importance|precedence|(list|x)-[a-z\d-]{1,60})$/i;
/** Relays take orders from these, such as to send to other recipients than those that were checked. */
const RELAY_HEADERS = /^x-(smtpapi|msys-api|(mc|mailgun|mj|mailjet|pm|ses|sib)-.*|sender|receiver)$/i;

export interface SendRequest {
  readonly connection: string;
  readonly to: readonly string[];
  readonly cc: readonly string[];
  readonly bcc: readonly string[];
  readonly from: string;
  readonly replyTo: readonly string[];
  readonly subject: string;
  readonly text: string;
  readonly html: string;
  readonly attachments: readonly GivenAttachment[];
  readonly headers: Readonly<Record<string, string>>;
  readonly idempotencyKey: string;
}

interface GivenAttachment {
  readonly filename: string;
  readonly content?: string;
  readonly data?: Uint8Array;
  readonly contentType: string;
  readonly cid: string;
}

function wrong(field: string, problem: string): ModuleError {
  return new ModuleError("invalid", `mail.send: "${field}" ${problem}`);
}

export function mailOf(request: SendRequest): Mail {
  const { connection, from, text, html, attachments } = request;
  const count = request.to.length + request.cc.length + request.bcc.length;
  if (count === 0) throw wrong("to", "is empty; give at least one recipient");
  if (count + request.replyTo.length > MAX_ADDRESSES)
    throw wrong("to", `and the other lists hold over ${MAX_ADDRESSES} addresses; send several mails`);
  if (attachments.length > MAX_ATTACHMENTS) throw wrong("attachments", `holds over ${MAX_ATTACHMENTS} files`);
  const listed = (field: "to" | "cc" | "bcc" | "replyTo"): Mailbox[] =>
    request[field].map((written, index) => mailboxOf(`${field}[${index}]`, written));
  return {
    connection,
    from: from ? mailboxOf("from", from) : undefined,
    to: listed("to"),
    cc: listed("cc"),
    bcc: listed("bcc"),
    replyTo: listed("replyTo"),
    subject: oneLine("subject", request.subject, MAX_LINE_LENGTH),
    text,
    html,
    headers: headersOf(request.headers),
    attachments: attachments.map(attachmentOf),
  };
}

function mailboxOf(field: string, written: string): Mailbox {
  const mailbox = parseMailbox(written);
  if (mailbox) return mailbox;
  throw wrong(field, `is ${JSON.stringify(written.slice(0, 100))}; write ${MAILBOX_FORM}`);
}

function oneLine(field: string, text: string, maxLength: number): string {
  if (text.length > maxLength) throw wrong(field, `is over ${maxLength} characters; shorten it`);
  return text.replace(/[\p{Cc}\u2028\u2029]+/gu, " ");
}

function headersOf(headers: SendRequest["headers"]): Mail["headers"] {
  const entries = Object.entries(headers);
  if (entries.length > MAX_HEADERS) throw wrong("headers", `holds over ${MAX_HEADERS} headers`);
  return Object.fromEntries(
    entries.map(([name, value]) => {
      if (FREE_HEADERS.test(name) && !RELAY_HEADERS.test(name))
        return [name, oneLine(`headers.${name}`, value, MAX_LINE_LENGTH)];
      const free = "In-Reply-To, References, Auto-Submitted, Importance, Precedence, List-…, or an X-… of your own";
      throw wrong("headers", `holds ${JSON.stringify(name.slice(0, 100))}; a mail may set only ${free}`);
    }),
  );
}

function attachmentOf({ filename, content, data, contentType, cid }: GivenAttachment, index: number): Attachment {
  const field = `attachments[${index}]`;
  if (!filename) throw wrong(`${field}.filename`, "is required");
  if (content === undefined && data === undefined) throw wrong(`${field}.content`, 'or "data" in base64 is required');
  if (!/^((?!multipart\/)[\w.+-]{1,100}\/[\w.+-]{1,100}(; ?[\w-]{1,40}=[\w.+-]{1,40}){0,5})?$/i.test(contentType))
    throw wrong(`${field}.contentType`, "is not a file's type, such as application/pdf");
  if (!/^[\w.@+-]{0,200}$/.test(cid)) throw wrong(`${field}.cid`, "may hold only letters, digits and . _ @ + -");
  return {
    filename: oneLine(`${field}.filename`, filename, MAX_FILENAME_LENGTH),
    content: data ?? Buffer.from(content ?? ""),
    contentType: contentType || undefined,
    cid: cid || undefined,
  };
}
