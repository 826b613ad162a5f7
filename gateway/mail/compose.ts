import { isAscii } from "node:buffer";
import MailComposer from "nodemailer/lib/mail-composer";
import { detectMimeType, encodeWord, quoteString } from "nodemailer/lib/mime-funcs";
import type { Mailbox } from "../../proto/config/mail.ts";
import type { Attachment, Mail } from "../../proto/module/mail-port.ts";

const ENCODED_WORD_LENGTH = 52;
/** What SMTP cannot carry as it is: a NUL, a lone CR, or a line of over 998 bytes. */
const BINARY = /\0|\r(?!\n)|^[^\r\n]{999}/m;

/** What a server offers besides 7-bit mail. */
export interface Extensions {
  /** SMTPUTF8: addresses and headers in UTF-8. */
  readonly utf8: boolean;
  /** 8BITMIME: bodies that are not encoded. */
  readonly eightBit: boolean;
}

interface Part {
  readonly filename: string;
  readonly content: Buffer;
  readonly contentType: string;
  readonly contentTransferEncoding: "base64" | "7bit" | "8bit";
  readonly contentDisposition?: "attachment";
  readonly cid?: string | undefined;
}

export function isAsciiAddress(address: string): boolean {
  return !/[^ -~]/.test(address);
}

/** The bytes of a mail, for a server with these extensions. Its blind copies are only in the envelope. */
export function compose(mail: Mail, from: Mailbox, messageId: string, extensions: Extensions): Promise<Buffer> {
  const { to, cc, replyTo, subject, text, html, headers, attachments } = mail;
  const shown = (mailbox: Mailbox): Mailbox | string => (extensions.utf8 ? mailbox : downgraded(mailbox));
  const parts = attachments.map((attachment) => partOf(attachment, extensions));
  const root = new MailComposer({
    messageId,
    from,
    to: to.map(shown),
    cc: cc.map(shown),
    replyTo: [...replyTo],
    // A reader would decode what only looks like an encoded word.
    subject: subject.includes("=?") ? encodeWord(subject, "B", ENCODED_WORD_LENGTH) : subject,
    text: withPlainLineEnds(text),
    html: withPlainLineEnds(html),
    headers: { ...headers },
    attachments: parts,
    newline: "windows",
    disableFileAccess: true,
    disableUrlAccess: true,
  }).compile();
  // RFC 2045, 6.4: a multipart is labelled with the widest encoding inside it.
  if (parts.some((part) => part.contentTransferEncoding === "8bit"))
    root.setHeader("Content-Transfer-Encoding", "8bit");
  return root.build();
}

/** RFC 6857, 3.1.8: an address that the server cannot take becomes the name of an empty group, so readers still see it. */
function downgraded(mailbox: Mailbox): Mailbox | string {
  const { name, address } = mailbox;
  return isAsciiAddress(address) ? mailbox : `${quoteString(`${name} ${address}`.trim())}:;`;
}

function partOf(
  { filename, content: bytes, contentType = detectMimeType(filename), cid }: Attachment,
  { eightBit }: Extensions,
): Part {
  const content = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const encoded: Part = { filename, content, contentType, cid, contentTransferEncoding: "base64" };
  // RFC 2046, 5.2 forbids encoding a message. RFC 6532, 3.7 lifts that for message/global.
  if (!/^message\/(?!global)/i.test(contentType)) return encoded;
  const isSevenBit = isAscii(content);
  const fits = isSevenBit || (eightBit && /^message\/rfc822\b/i.test(contentType));
  if (!fits || BINARY.test(content.toString("latin1"))) return { ...encoded, contentType: "application/octet-stream" };
  const contentTransferEncoding = isSevenBit ? "7bit" : "8bit";
  return { filename, content, contentType, contentTransferEncoding, contentDisposition: "attachment" };
}

/** Some servers take a lone CR for a line's end, and a dot after it for the mail's. */
function withPlainLineEnds(text: string): string | undefined {
  return text.replace(/\r\n?/g, "\n") || undefined;
}
