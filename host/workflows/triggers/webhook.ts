/** Signed requests that start a workflow. They carry no pcx token. */
import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { webhookBinding } from "../../../access/secret-bindings.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { parseJson } from "../../../proto/json.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import { traceIn } from "../../../proto/telemetry/trace.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";
import type { Store } from "../../core/store/store.ts";
import type { TriggerEvent } from "./fire.ts";

const TOLERANCE_MS = 5 * MINUTE;
const GITHUB_FORM_FIELD = "payload";
/** A run is read by more people than may see these. */
const WITHHELD_HEADERS = /signature|authorization|cookie|token|key|secret/;

export interface WebhookRequest extends Named {
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

/** Verifies a signature, and returns the delivery's idempotency key. The key is taken only from signed data. */
type Scheme = (secret: string, header: (name: string) => string, body: Buffer) => string | undefined;

const SCHEMES: Readonly<Record<string, Scheme>> = {
  standard(secret, header, body) {
    const [id, time] = [header("webhook-id"), header("webhook-timestamp")];
    const key = secret.startsWith("whsec_") ? Buffer.from(secret.slice("whsec_".length), "base64") : secret;
    const expected = `v1,${sign(key, `${id}.${time}.`, body).toString("base64")}`;
    return id && isRecent(time) && isAmong(expected, header("webhook-signature").split(" ")) ? id : undefined;
  },
  github(secret, header, body) {
    const expected = `sha256=${sign(secret, "", body).toString("hex")}`;
    return isAmong(expected, [header("x-hub-signature-256")]) ? expected : undefined;
  },
  stripe(secret, header, body) {
    const fields = header("stripe-signature").split(",");
    const time = fields.find((field) => field.startsWith("t="))?.slice(2) ?? "";
    const expected = `v1=${sign(secret, `${time}.`, body).toString("hex")}`;
    if (!isRecent(time) || !isAmong(expected, fields)) return undefined;
    return String((contentOf(body) as JsonObject | null)?.id ?? expected);
  },
};

/** One refusal for every cause, so that a stranger cannot learn which workflows there are. */
export function verify({ documents, replica, keyring }: Store, delivery: WebhookRequest): TriggerEvent {
  const { workspace, name, headers, body } = delivery;
  const scheme = documents.get("workflow", workspace, name)?.active?.on?.find(({ webhook }) => webhook)?.webhook ?? "";
  const sealed = replica.secret(documents.get("webhook", workspace, name)?.secret ?? "");
  const header = (field: string): string => String(headers[field] ?? "");
  const key = sealed && SCHEMES[scheme]?.(keyring.open(webhookBinding(delivery), sealed) as string, header, body);
  if (!key) {
    const advice = "check the URL, the secret and the sender's clock, and that the workflow is approved";
    throw new PcxError("unauthenticated", `no webhook here accepts this request's signature; ${advice}`);
  }
  const shown = Object.keys(headers).flatMap((field) => (WITHHELD_HEADERS.test(field) ? [] : [[field, header(field)]]));
  const content = contentOf(scheme === "github" ? payloadOfGitHub(body) : body);
  const facts = { kind: "webhook", headers: Object.fromEntries(shown), body: content } as const;
  return { workspace, name, key, facts, trace: traceIn(headers), matches: ({ webhook }) => webhook !== undefined };
}

function sign(key: string | Buffer, prefix: string, body: Buffer): Buffer {
  return createHmac("sha256", key).update(prefix).update(body).digest();
}

function isAmong(expected: string, given: readonly string[]): boolean {
  const wanted = Buffer.from(expected);
  return given
    .map((each) => Buffer.from(each.trim()))
    .some((each) => each.length === wanted.length && timingSafeEqual(each, wanted));
}

function isRecent(seconds: string): boolean {
  return Math.abs(Number(seconds) * SECOND - Date.now()) <= TOLERANCE_MS;
}

/** By default GitHub sends a form whose one field holds the JSON. The body says so itself, and unlike a header is signed. */
function payloadOfGitHub(body: Buffer): Buffer {
  if (body.toString("latin1", 0, GITHUB_FORM_FIELD.length + 1) !== `${GITHUB_FORM_FIELD}=`) return body;
  return Buffer.from(new URLSearchParams(body.toString()).get(GITHUB_FORM_FIELD) as string);
}

function contentOf(body: Buffer): Json {
  const text = new TextDecoder().decode(body);
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}
