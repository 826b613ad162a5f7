import { z } from "zod";
import { type Context, Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import { type Failure, messageOf } from "../../proto/failure.ts";
import type { Mail, MailOutcome, MailPort, Receipt } from "../../proto/module/mail-port.ts";
import { SECOND } from "../../proto/units.ts";
import { mailOf, type SendRequest } from "./request.ts";
import { SendLog, type Sent } from "./send-log.ts";

const RPC = "/pcx.mail.v1.Mail";
const Day = z.iso.date();
/** High enough that the gateway's own limits always apply first. */
const CONCURRENCY = 20_000;
/** Kept back from the call's time, to record how the send ended and to say so. */
const MAX_RESERVE_MS = 2 * SECOND;
const SENDS_BETWEEN_CLEARINGS = 100;
const MAX_NAMED_RECIPIENTS = 10;

export function createMailModule(port: MailPort): Module {
  const sendsByWorkspace = new Map<string, number>();

  async function deliver(ctx: Context, mail: Mail, sent: Sent): Promise<{ sent: Sent; failure?: Failure }> {
    const timeoutMs = Math.round(ctx.timeLeftMs - Math.min(ctx.timeLeftMs / 4, MAX_RESERVE_MS));
    const outcome = await port.sendMail(ctx, mail, timeoutMs);
    const { record, from, messageId, recipients } = outcome;
    const failure = failureIn(outcome);
    const { connection, host, address, verdict, rule } = record;
    const refused = recipients.filter(({ status }) => status !== "accepted");
    const fields = { connection, host, address, verdict, rule, messageId };
    if (failure) ctx.log.warn(failure.detail, fields);
    else if (refused.length > 0) ctx.log.warn(`${host} took the mail, but not for ${describe(refused)}`, fields);
    else ctx.log(`${host} took the mail for every recipient`, fields);

    const status = !failure ? "sent" : failure.code === "outcome_unknown" ? failure.code : "failed";
    const unsent = sent.recipients.map((receipt): Receipt => ({ ...receipt, status: "deferred" }));
    const ended = { status, from, messageId, detail: failure?.detail } as const;
    return { failure, sent: { ...sent, ...ended, recipients: recipients.length > 0 ? recipients : unsent } };
  }

  /** Each cleanup deletes more records than were added since the last one. */
  async function clearNowAndThen(ctx: Context, sendLog: SendLog): Promise<void> {
    const sends = sendsByWorkspace.get(ctx.workspace) ?? 0;
    sendsByWorkspace.set(ctx.workspace, sends + 1);
    if (sends % SENDS_BETWEEN_CLEARINGS === 0) await sendLog.clear(3 * SENDS_BETWEEN_CLEARINGS);
  }

  async function send(ctx: Context, request: SendRequest): Promise<object> {
    const mail = mailOf(request);
    const sendLog = new SendLog(ctx);
    const entry = await sendLog.open(mail, request.idempotencyKey || ctx.idempotencyKey);
    if (entry.sent.status === "outcome_unknown") throw new ModuleError("outcome_unknown", `${entry.sent.detail}`);
    if (entry.sent.status === "sent") return { ...resultOf(entry.sent), repeated: true };

    const warn = (error: unknown): void => ctx.log.warn(`the record of mail was not updated: ${messageOf(error)}`);
    const clearing = clearNowAndThen(ctx, sendLog).catch(warn);
    const { sent, failure } = await deliver(ctx, mail, entry.sent);
    await Promise.all([sendLog.close({ ...entry, sent }).catch(warn), clearing]);
    if (failure) throw new ModuleError(failure.code, failure.detail);
    return resultOf(sent);
  }

  return new Module({
    id: "post-cortex.mail",
    version: "1.0.0",
    description: "Sends mail through the organization's own mail server.",
    proto: new URL("proto/mail.proto", import.meta.url),
    grants: { network: ["*"], memory: true },
    uses: ["post-cortex.memory"],
    concurrency: CONCURRENCY,
  })
    .tool(
      `${RPC}/Send`,
      {
        effect: Effect.EXTERNAL,
        idempotent: true,
        required: ["connection"],
        reach: ["connection", "from", "to", "cc", "bcc", "replyTo"],
      },
      send,
    )
    .tool<{ day: string; after: string; limit: number }>(`${RPC}/List`, { effect: Effect.READ }, (ctx, request) => {
      const day = request.day || new Date().toISOString().replace(/T.*/, "");
      if (!Day.safeParse(day).success)
        throw new ModuleError("invalid", 'mail.list: "day" is a date, such as 2027-03-28');
      return new SendLog(ctx).list(day, request);
    });
}

function resultOf({ id, messageId, recipients }: Sent): object {
  const refused = recipients.flatMap(({ address, status }) => (status === "accepted" ? [] : address));
  return { id, messageId, recipients, refused };
}

/** A send fails only if nobody got the mail, or it is not known who did. */
function failureIn({ record: { code, detail = "", host }, recipients }: MailOutcome): Failure | undefined {
  const accepted = recipients.filter(({ status }) => status === "accepted");
  if (code === "outcome_unknown")
    return { code, detail: accepted.length > 0 ? `${detail}. It did take it for ${describe(accepted)}` : detail };
  if (accepted.length > 0) return undefined;
  if (code) return { code, detail };
  const isTemporary = recipients.some(({ status }) => status === "deferred");
  return isTemporary
    ? { code: "unavailable", detail: `${host} deferred the mail for ${describe(recipients)}; send it again later` }
    : { code: "upstream_failed", detail: `${host} refused the mail for ${describe(recipients)}` };
}

function describe(recipients: readonly Receipt[]): string {
  const named = recipients
    .slice(0, MAX_NAMED_RECIPIENTS)
    .map(({ address, reply }) => (reply ? `${address} (${reply})` : address));
  const unnamed = recipients.length - named.length;
  return named.join(", ") + (unnamed > 0 ? ` and ${unnamed} more` : "");
}
