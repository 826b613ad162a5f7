import { notifyBinding } from "../../access/secret-bindings.ts";
import { Documents } from "../../proto/config/documents.ts";
import { type Mailbox, parseMailbox } from "../../proto/config/mail.ts";
import type { RulePaths } from "../../proto/config/notify.ts";
import { PcxError } from "../../proto/failure.ts";
import type { NoticeOutcome, NoticeRequest } from "../../proto/gateway/notice.ts";
import { retryAfterIn } from "../../proto/module/http-port.ts";
import type { Mail } from "../../proto/module/mail-port.ts";
import { splitTarget } from "../http/query.ts";
import type { Principal } from "../policy/principal.ts";
import { fetchOnConnection } from "./connection-fetch.ts";
import type { RpcDeps } from "./handlers.ts";
import type { ToolTraffic } from "./tool-traffic.ts";

const PURPOSE = "notify";

type Deps = RpcDeps & { readonly traffic: ToolTraffic };

/** Sends a notice by the same path as any other request or mail. */
export async function sendNotice(request: NoticeRequest, deps: Deps): Promise<NoticeOutcome> {
  const { workspace, message, timeoutMs } = request;
  const { replica, keyring, policy } = deps;
  // The rule may be newer than this gateway's copy.
  await replica.catchUp();
  const document = new Documents(replica).get("notify", workspace);
  const rule = document?.rules.find(({ id }) => id === request.rule);
  const sealed = document && replica.secret(document.secret);
  if (!rule || !sealed) throw new PcxError("not_found", "its rule has been removed");
  const { connection } = rule;
  if (!policy.connections.get(workspace, connection))
    return { failure: `workspace ${workspace} has no connection ${connection}; add it, or correct the rule` };

  const principal = policy.internalPrincipal(workspace, `(${PURPOSE})`, [connection]);
  if ("to" in message) return mail(mailOf(connection, message), principal, timeoutMs, deps);

  const target = (keyring.open(notifyBinding(document), sealed) as RulePaths)[rule.id] ?? "";
  // The pipeline's own refusal would quote the path.
  const decision = principal.rules.toConnection(connection, ["POST"], splitTarget(target)[0]);
  if (!decision.allow && decision.fault.rule === "connection's allow")
    return { failure: `connection ${connection} allows no POST to the rule's path; add that to its allow list` };
  const headers: [string, string][] = [
    ["Content-Type", "application/json"],
    ["webhook-id", message.id],
  ];
  const { record, reply } = await fetchOnConnection(
    { workspace, connection, purpose: PURPOSE, method: "POST", target, headers, body: message.json, timeoutMs },
    deps,
    { hidesPath: true },
  );
  if (!reply) return { failure: record.detail ?? "there was no reply" };
  if (reply.status < 300) return {};
  // Not its body, which may echo the path.
  return { failure: `${record.host} answered with status ${reply.status}`, ...retryAfterIn(reply.headers) };
}

function mailOf(connection: string, { to, subject, text }: Extract<NoticeRequest["message"], { to: unknown }>): Mail {
  // RFC 3834: so that no out-of-office reply is sent.
  const headers = { "Auto-Submitted": "auto-generated" };
  const recipients = { to: to.map((each) => parseMailbox(each) as Mailbox), cc: [], bcc: [], replyTo: [] };
  return { connection, ...recipients, subject, text, html: "", headers, attachments: [] };
}

async function mail(notice: Mail, principal: Principal, timeoutMs: number, { traffic }: Deps): Promise<NoticeOutcome> {
  const { record, recipients } = await (await traffic.mailer()).send(notice, timeoutMs, {}, { principal });
  const missed = recipients.filter(({ status }) => status !== "accepted");
  if (recipients.length > 0 && missed.length === 0) return {};
  const replies = missed.map(({ address, reply }) => `${address}: ${reply}`).join("; ");
  return {
    failure: record.code ? record.detail : `${record.host} did not take the mail for ${replies}`,
    missed: missed.length < recipients.length ? missed.map(({ address }) => address) : undefined,
  };
}
