import type { Mailbox } from "../config/mail.ts";
import type { TrafficRecord } from "../telemetry/traffic.ts";

export interface Attachment {
  readonly filename: string;
  readonly content: Uint8Array;
  readonly contentType?: string | undefined;
  readonly cid?: string | undefined;
}

export interface Mail {
  readonly connection: string;
  readonly from?: Mailbox | undefined;
  readonly to: readonly Mailbox[];
  readonly cc: readonly Mailbox[];
  readonly bcc: readonly Mailbox[];
  readonly replyTo: readonly Mailbox[];
  readonly subject: string;
  readonly text: string;
  readonly html: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly attachments: readonly Attachment[];
}

export interface Receipt {
  readonly address: string;
  /** `deferred` was not sent, and may be later. `unknown` was sent whole, and the server's answer was lost. */
  readonly status: "accepted" | "rejected" | "deferred" | "unknown";
  readonly reply: string;
}

export interface MailOutcome {
  /** Its `code` is set when pcx, and not the server's answers, ended the send. */
  readonly record: TrafficRecord;
  readonly from?: string | undefined;
  readonly messageId?: string | undefined;
  readonly recipients: readonly Receipt[];
}

/** The gateway's way out for mail. It sends with the rights of the call's sender. */
export interface MailPort {
  sendMail(call: { readonly id: string }, mail: Mail, timeoutMs: number): Promise<MailOutcome>;
}

/** Each address once. */
export function recipientsOf({ to, cc, bcc }: Mail): string[] {
  return [...new Set([...to, ...cc, ...bcc].map(({ address }) => address))];
}
