import { isIP, isIPv6 } from "node:net";
import { HostRules } from "../../access/host-rules.ts";
import { matchesName } from "../../access/wildcards.ts";
import type { ConnectionDocument } from "../../proto/config/documents.ts";
import { EHLO_NAME, type Mailbox, parseMailbox } from "../../proto/config/mail.ts";
import { type Mail, recipientsOf } from "../../proto/module/mail-port.ts";
import { denied, type Fault, invalid } from "../http/fault.ts";

const SMTP_PORT = 25;

export function domainOf(address: string): string {
  return address.slice(address.lastIndexOf("@") + 1);
}

export function authorOf({ from = "" }: ConnectionDocument, mail: Mail): Mailbox | undefined {
  return mail.from ?? parseMailbox(from);
}

/** Many servers refuse, or score as spam, a client that greets them with no full domain name. */
export function ehloNameOf({ from = "", mail }: ConnectionDocument, machine: string, address = "127.0.0.1"): string {
  const senders = [parseMailbox(from)?.address ?? [], mail?.senders ?? []].flat();
  const isFull = (name: string): boolean =>
    EHLO_NAME.test(name) && !isIP(name) && !/\.local(domain|host)?$/i.test(name);
  const literal = isIPv6(address) ? `[IPv6:${address}]` : `[${address}]`;
  return mail?.ehlo ?? [machine, ...senders.map(domainOf)].find(isFull) ?? literal;
}

/** Why the connection's rules refuse this mail. One recipient outside them refuses it whole. */
export function whyRefused(document: ConnectionDocument, mail: Mail): Fault | undefined {
  const { name, from = "", mail: { senders = [], recipientDomains } = {} } = document;
  const author = authorOf(document, mail)?.address.toLowerCase();
  if (!author) return invalid(`connection ${name} has no from; give it one, or give the mail one of its senders`);
  const isOwn = author === parseMailbox(from)?.address.toLowerCase();
  if (!isOwn && !senders.some((pattern) => matchesName(pattern.toLowerCase(), author)))
    return denied("mail.senders", `connection ${name} does not send as ${author}; add that to its mail.senders`);

  const domains = recipientDomains && new HostRules(recipientDomains, "any");
  const outsider = domains && recipientsOf(mail).find((address) => !domains.match(domainOf(address), SMTP_PORT));
  if (!outsider) return undefined;
  const why = `${outsider} is outside the mail.recipientDomains of connection ${name}, so nobody was sent this mail`;
  return denied("mail.recipientDomains", `${why}; add the domain there to let it pass`);
}
