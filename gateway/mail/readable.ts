import { hash } from "node:crypto";
import type { Mailbox } from "../../proto/config/mail.ts";
import type { Mail } from "../../proto/module/mail-port.ts";

/** A mail as its approver reads it. Any difference between two mails shows here, since a repeat is known by this. */
export function readableMail(mail: Mail): Buffer {
  const { from, to, cc, bcc, replyTo, subject, headers, attachments, text, html } = mail;
  const people = (name: string, mailboxes: readonly Mailbox[]): string[] =>
    mailboxes.map(
      (mailbox) => `${name}: ${mailbox.name ? `${JSON.stringify(mailbox.name)} ` : ""}<${mailbox.address}>`,
    );
  const files = attachments.map(
    ({ content, ...about }) =>
      `Attachment: ${JSON.stringify(about)}, ${content.length} bytes, SHA-256 ${hash("sha256", content)}`,
  );
  const part = (name: string, content: string): string[] =>
    content ? ["", `${name}, ${content.length} characters:`, content] : [];
  const lines = [
    ...people("From", from ? [from] : []),
    ...people("To", to),
    ...people("Cc", cc),
    ...people("Bcc", bcc),
    ...people("Reply-To", replyTo),
    `Subject: ${JSON.stringify(subject)}`,
    ...Object.entries(headers).map(([name, value]) => `Header ${name}: ${JSON.stringify(value)}`),
    ...files,
    ...part("Text", text),
    ...part("HTML", html),
  ];
  return Buffer.from(lines.join("\n"));
}
