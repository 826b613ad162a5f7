import type { Guard } from "../../netguard/guard.ts";
import { failureOf } from "../../proto/failure.ts";
import type { Mail, MailOutcome } from "../../proto/module/mail-port.ts";
import type { Credentials } from "../credentials/token-sources.ts";
import type { Recipient } from "../http/reply.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import type { Connection } from "../policy/connection.ts";
import type { Decision } from "../policy/decision.ts";
import { Delivery } from "./delivery.ts";
import { objectionTo } from "./rules.ts";
import { Sessions } from "./sessions.ts";

export interface MailerParts {
  readonly guard: Guard;
  readonly outbound: Outbound;
  readonly credentials: Credentials;
}

/** Begins an exchange, and hands it to `route` with its sender's right to the connection, unless it fails first. */
export type Begin = (recipient: Recipient, route: (exchange: Exchange, decision: Decision) => void) => Exchange;

/** Sends mail down the same path as a request: rules, limits, guard and log. */
export class Mailer {
  readonly #outbound: Outbound;
  readonly #sessions: Sessions;

  constructor({ guard, outbound, credentials }: MailerParts) {
    this.#outbound = outbound;
    this.#sessions = new Sessions(guard, credentials);
  }

  async send(mail: Mail, timeoutMs: number, begin: Begin): Promise<MailOutcome> {
    const deadline = Date.now() + timeoutMs;
    let delivery: Delivery | undefined;
    let end = (): void => {};
    const ended = new Promise<void>((resolve) => (end = resolve));

    const recipient = { head() {}, write: () => true, onDrain() {}, end, refuse: end, cut: end };
    const { record } = begin(recipient, (exchange, decision) => {
      const detail = `the mail was not sent within the call's ${timeoutMs} ms; try again, or allow the call more time`;
      const timer = setTimeout(() => exchange.fail({ code: "timeout", detail }), timeoutMs);
      exchange.onFinish(() => clearTimeout(timer));
      this.#outbound.admit(exchange, withinRules(decision, mail), ({ connection }) => {
        delivery = new Delivery(this.#sessions, connection as Connection, exchange, mail);
        delivery.run(deadline).catch((error: unknown) => exchange.fail(failureOf(error)));
      });
    });
    await ended;
    return { record, recipients: [], ...delivery?.outcome };
  }
}

function withinRules(decision: Decision, mail: Mail): Decision {
  const fault = decision.allow && objectionTo((decision.connection as Connection).document, mail);
  return fault ? { allow: false, fault, destination: decision.destination } : decision;
}
