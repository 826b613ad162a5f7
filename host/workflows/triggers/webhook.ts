/** Signed requests that start a workflow. They carry no pcx token. */
import type { IncomingHttpHeaders } from "node:http";
import { webhookBinding } from "../../../access/secret-bindings.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { traceIn } from "../../../proto/telemetry/trace.ts";
import type { Store } from "../../core/store/store.ts";
import type { TriggerEvent } from "./fire.ts";
import { SCHEMES, type WebhookReply } from "./webhook-schemes.ts";

/** A run is read by more people than may see these. */
const WITHHELD_HEADERS = /signature|authorization|cookie|token|key|secret/;

export interface WebhookRequest extends Named {
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

export interface VerifiedWebhook {
  /** Left out if the sender is only trying the URL. */
  readonly event?: TriggerEvent;
  readonly reply?: WebhookReply | undefined;
}

/** One refusal for every cause, so that a stranger cannot learn which workflows there are. */
export function verify({ documents, replica, keyring }: Store, delivery: WebhookRequest): VerifiedWebhook {
  const { workspace, name, headers, body } = delivery;
  const trigger = documents.get("workflow", workspace, name)?.active?.on?.find(({ webhook }) => webhook);
  const sealed = replica.secret(documents.get("webhook", workspace, name)?.secret ?? "");
  const secret = sealed && (keyring.open(webhookBinding(delivery), sealed) as string);
  const header = (field: string): string => String(headers[field] ?? "");
  const signed = secret && trigger?.webhook && SCHEMES[trigger.webhook]({ secret, header, body, trigger });
  if (!signed) {
    const advice = "check the URL, the secret and the sender's clock, and that the workflow is approved";
    throw new PcxError("unauthenticated", `no webhook here accepts this request's signature; ${advice}`);
  }
  const { key, content, reply, isHandshake } = signed;
  if (isHandshake) return { reply };
  const shown = Object.keys(headers)
    .filter((field) => !WITHHELD_HEADERS.test(field) && field !== trigger.header?.toLowerCase())
    .map((field) => [field, header(field)]);
  const facts = { kind: "webhook", headers: Object.fromEntries(shown), body: content } as const;
  const matches: TriggerEvent["matches"] = ({ webhook }) => webhook !== undefined;
  return { event: { workspace, name, key, facts, trace: traceIn(headers), matches }, reply };
}
