import type { Mail, MailOutcome } from "../../proto/module/mail-port.ts";
import { formatDuration } from "../../proto/units.ts";
import type { TokenSources } from "../credentials/token-sources.ts";
import type { RequestContext } from "../pipeline/context.ts";
import { type FetchOptions, inbound, type WholeRequest } from "../pipeline/fetch.ts";
import type { Pipeline } from "../pipeline/pipeline.ts";
import { toConnection } from "../pipeline/route.ts";
import type { Connection } from "../policy/connection.ts";
import { type Decision, overrule, type Permit } from "../policy/decision.ts";
import type { FetchedSecrets } from "../secret-managers/fetched-secrets.ts";
import type { Dialer } from "../upstream/dialer.ts";
import { Delivery } from "./delivery.ts";
import { readableMail } from "./readable.ts";
import { whyRefused } from "./rules.ts";
import { SmtpSessions } from "./sessions.ts";

export interface MailerDeps {
  readonly pipeline: Pipeline;
  readonly dialer: Dialer;
  readonly tokens: TokenSources;
  readonly secrets: FetchedSecrets;
}

/** Sends mail through the pipeline, for its rules, limits and log, with SMTP as the transport. */
export class Mailer {
  readonly #pipeline: Pipeline;
  readonly #sessions: SmtpSessions;

  constructor({ pipeline, dialer, tokens, secrets }: MailerDeps) {
    this.#pipeline = pipeline;
    this.#sessions = new SmtpSessions(dialer, tokens, secrets);
  }

  async send(
    mail: Mail,
    timeoutMs: number,
    origin: Pick<WholeRequest, "id" | "client">,
    options: FetchOptions,
  ): Promise<MailOutcome> {
    const deadline = Date.now() + timeoutMs;
    const detail = `the mail was not sent within the call's ${formatDuration(timeoutMs)}; try again, or allow the call more time`;
    let delivery: Delivery | undefined;
    let end = (): void => {};
    const ended = new Promise<void>((resolve) => (end = resolve));

    const downstream = { head() {}, write: () => true, onDrain() {}, end, refuse: end, cut: end };
    const context = this.#pipeline.begin(inbound({ ...origin, method: "SMTP", target: "" }), downstream, {
      ...options,
      router: toConnection(mail.connection, "mail"),
      readableBody: () => readableMail(mail),
      timeout: { ms: timeoutMs, detail },
      narrow(permit: Permit, asked: RequestContext): Decision {
        const decision = options.narrow?.(permit, asked) ?? permit;
        const fault = decision.allow && whyRefused((permit.connection as Connection).document, mail);
        return fault ? overrule(permit, fault) : decision;
      },
      transport: (admitted) => {
        delivery = new Delivery(this.#sessions, admitted.permit.connection as Connection, admitted, mail);
        return delivery.run(deadline);
      },
    });
    options.onBegin?.(context);
    this.#pipeline.run(context);
    await ended;
    return { record: context.record, recipients: [], ...delivery?.outcome };
  }
}
