import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Mailbox } from "../../proto/config/mail.ts";
import type { FailureCode } from "../../proto/failure.ts";
import { type Mail, type MailOutcome, type Receipt, recipientsOf } from "../../proto/module/mail-port.ts";
import { SECOND } from "../../proto/units.ts";
import { type Fault, faultOf } from "../http/fault.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { Connection } from "../policy/connection.ts";
import { compose } from "./compose.ts";
import { authorOf, domainOf } from "./rules.ts";
import type { SmtpSession } from "./session.ts";
import type { SmtpSessions } from "./sessions.ts";

export const DEFAULT_ATTEMPTS = 3;
const FIRST_PAUSE_MS = SECOND / 2;
const MAX_PAUSE_MS = 15 * SECOND;
const TEMPORARY: ReadonlySet<FailureCode> = new Set([
  "unavailable",
  "overloaded",
  "timeout",
  "connect_failed",
  "dns_failed",
]);

/** One permitted mail, until every recipient has an answer or the attempts run out. It ends its request. */
export class Delivery {
  readonly #sessions: SmtpSessions;
  readonly #connection: Connection;
  readonly #context: RequestContext;
  readonly #mail: Mail;
  readonly #author: Mailbox;
  readonly #messageId: string;
  readonly #receipts = new Map<string, Receipt>();
  readonly #ended = new AbortController();
  #session: SmtpSession | undefined;

  constructor(sessions: SmtpSessions, connection: Connection, context: RequestContext, mail: Mail) {
    this.#sessions = sessions;
    this.#connection = connection;
    this.#context = context;
    this.#mail = mail;
    this.#author = authorOf(connection.document, mail) as Mailbox;
    this.#messageId = `<${randomUUID()}@${domainOf(this.#author.address)}>`;
    this.#mark(recipientsOf(mail), "deferred");
    context.onFinish(() => this.#onFinish());
  }

  get outcome(): Omit<MailOutcome, "record"> {
    return { from: this.#author.address, messageId: this.#messageId, recipients: [...this.#receipts.values()] };
  }

  async run(deadline: number): Promise<void> {
    const context = this.#context;
    const fault = await this.#tryUntil(deadline);
    if (fault) return context.fail(fault);
    if (context.finished) return;
    const receipts = [...this.#receipts.values()];
    const taken = this.#with("accepted").length;
    if (taken < receipts.length) context.record.detail = `${taken} of ${receipts.length} recipients were accepted`;
    context.noteAnswer(taken > 0 ? 250 : Number.parseInt(`${receipts[0]?.reply}`, 10) || 451);
    context.end([]);
  }

  /** Resolves with what ended the last attempt, unless the server's answers did. */
  async #tryUntil(deadline: number): Promise<Fault | undefined> {
    const { document, destination } = this.#connection;
    const { attempts = DEFAULT_ATTEMPTS } = document.mail ?? {};
    for (let failures = 0; !this.#context.finished; ) {
      const taken = this.#with("accepted").length;
      const idle = failures === 0 ? this.#sessions.takeIdle(this.#connection) : undefined;
      const fault = await this.#attempt(idle).then(
        () => undefined,
        (error: unknown) => faultOf(error, destination.host),
      );
      const isFinal = this.#with("unknown").length > 0 || (fault && !TEMPORARY.has(fault.code));
      if (isFinal || this.#with("deferred").length === 0) return fault;
      // No attempt is spent on a kept session that had gone stale, or on a server that takes few recipients at once.
      if ((idle && fault) || this.#with("accepted").length > taken) continue;

      const pauseMs = Math.min(FIRST_PAUSE_MS * 2 ** failures++, MAX_PAUSE_MS) * (1 + Math.random() / 2);
      if (failures >= attempts || Date.now() + pauseMs >= deadline)
        return fault && { ...fault, detail: `${fault.detail}; tried ${failures} times, so send it again later` };
      await sleep(pauseMs, undefined, { signal: this.#ended.signal });
    }
    return undefined;
  }

  async #attempt(idle: SmtpSession | undefined): Promise<void> {
    const session = idle ?? (await this.#sessions.open(this.#connection, this.#ended.signal));
    // What the server offers decides how addresses and attached mails are written.
    const message = await compose(this.#mail, this.#author, this.#messageId, session.extensions).catch((error) => {
      session.close();
      throw error;
    });
    if (!this.#context.finished) {
      const to = this.#with("deferred");
      this.#session = session;
      this.#context.record.address = session.address;
      this.#context.record.requestBytes = message.length;
      const envelope = { from: this.#author.address, to };
      const receipts = await session.send(envelope, message, () => this.#mark(to, "unknown"));
      for (const receipt of receipts) this.#receipts.set(receipt.address, receipt);
      this.#session = undefined;
    }
    this.#sessions.giveBack(this.#connection, session);
  }

  /** Whatever ended the request, a mail that is in doubt says so. */
  #onFinish(): void {
    const { record } = this.#context;
    this.#ended.abort();
    this.#session?.close();
    if (this.#with("unknown").length === 0) return;
    const doubt = `${record.host} was sent the whole mail and its answer was lost, so it may be delivered`;
    record.detail = `${doubt}; it was not sent again. Look for ${this.#messageId} in the server's log. Cause: ${record.detail}`;
    record.code = "outcome_unknown";
  }

  #with(status: Receipt["status"]): string[] {
    return [...this.#receipts.values()].flatMap((receipt) => (receipt.status === status ? receipt.address : []));
  }

  #mark(addresses: readonly string[], status: Receipt["status"]): void {
    for (const address of addresses) this.#receipts.set(address, { address, status, reply: "" });
  }
}
