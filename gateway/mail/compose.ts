import MailComposer from "nodemailer/lib/mail-composer";
import { encodeWord } from "nodemailer/lib/mime-funcs";
import type { Mailbox } from "../../proto/mail.ts";
import type { Mail } from "../../proto/module/mail-port.ts";

const ENCODED_WORD_LENGTH = 52;

/** The bytes of a mail. Its blind copies are only in the envelope. */
export function compose(mail: Mail, from: Mailbox, messageId: string): Promise<Buffer> {
  const { to, cc, replyTo, subject, text, html, headers, attachments } = mail;
  const composer = new MailComposer({
    messageId,
    from,
    to: [...to],
    cc: [...cc],
    replyTo: [...replyTo],
    // A reader would decode what only looks like an encoded word.
    subject: subject.includes("=?") ? encodeWord(subject, "B", ENCODED_WORD_LENGTH) : subject,
    text: withPlainLineEnds(text),
    html: withPlainLineEnds(html),
    headers: { ...headers },
    attachments: attachments.map(({ filename, content, contentType, cid }) => ({
      filename,
      content: Buffer.from(content.buffer, content.byteOffset, content.length),
      contentType,
      cid,
      contentTransferEncoding: "base64",
    })),
    newline: "windows",
    disableFileAccess: true,
    disableUrlAccess: true,
  });
  return composer.compile().build();
}

/** Some servers take a lone CR for a line's end, and a dot after it for the mail's. */
function withPlainLineEnds(text: string): string | undefined {
  return text.replace(/\r\n?/g, "\n") || undefined;
}
