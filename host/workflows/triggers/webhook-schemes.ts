/** How each kind of sender signs a webhook, and what its body means. */
import { createHmac, timingSafeEqual } from "node:crypto";
import { verifyingKeysOf } from "../../../proto/config/standard-webhooks.ts";
import { parseJson } from "../../../proto/json.ts";
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";
import type { Trigger } from "../../../proto/workflow/format.ts";

const TOLERANCE_MS = 5 * MINUTE;
const FORM_FIELD = "payload";

interface Delivery {
  readonly secret: string;
  readonly body: Buffer;
  readonly trigger: Trigger;
  /** By its name in lower case. */
  header(name: string): string;
}

export interface WebhookReply {
  readonly status: number;
  readonly body?: JsonObject;
}

interface Signed {
  /** The delivery's idempotency key. It is taken only from signed data. */
  readonly key: string;
  readonly content: Json;
  /** For a sender that wants another answer than the run's id. */
  readonly reply?: WebhookReply;
  /** The sender is only trying the URL. */
  readonly isHandshake?: boolean;
}

/** Each gives nothing if the signature is wrong. */
export const SCHEMES: Readonly<Record<NonNullable<Trigger["webhook"]>, (delivery: Delivery) => Signed | undefined>> = {
  standard({ secret, header, body }) {
    const [id, time] = [header("webhook-id"), header("webhook-timestamp")];
    const given = header("webhook-signature").split(" ");
    const hasSigned = (key: Buffer): boolean =>
      isAmong(`v1,${sign(key, `${id}.${time}.`, body).toString("base64")}`, given);
    if (!id || !isRecent(time) || !verifyingKeysOf(secret).some(hasSigned)) return undefined;
    return { key: id, content: contentOf(body) };
  },
  github({ secret, header, body }) {
    const expected = `sha256=${sign(secret, "", body).toString("hex")}`;
    if (!isAmong(expected, [header("x-hub-signature-256")])) return undefined;
    return { key: expected, content: contentOf(payloadOf(body)) };
  },
  stripe({ secret, header, body }) {
    const fields = header("stripe-signature").split(",");
    const time = fields.find((field) => field.startsWith("t="))?.slice(2) ?? "";
    const expected = `v1=${sign(secret, `${time}.`, body).toString("hex")}`;
    if (!isRecent(time) || !isAmong(expected, fields)) return undefined;
    const content = contentOf(body);
    return { key: String((content as JsonObject | null)?.id ?? expected), content };
  },
  slack({ secret, header, body }) {
    const time = header("x-slack-request-timestamp");
    const expected = `v0=${sign(secret, `v0:${time}:`, body).toString("hex")}`;
    if (!isRecent(time) || !isAmong(expected, [header("x-slack-signature")])) return undefined;
    // An event is JSON, a button's press is JSON in a form, and a slash command is a plain form.
    const json = contentOf(payloadOf(body));
    const fields = (isObject(json) ? json : Object.fromEntries(new URLSearchParams(body.toString()))) as JsonObject;
    // The token is Slack's older proof of origin, and so a secret.
    const { token: _, ...content } = fields;
    const { type, challenge = "", event_id: key = expected, ssl_check: isCertificateCheck } = content;
    const isChallenge = type === "url_verification";
    // Slack wants 200, and would show a body to whoever typed the command.
    const reply = { status: 200, body: isChallenge ? { challenge } : undefined };
    return { key: String(key), content, reply, isHandshake: isChallenge || isCertificateCheck !== undefined };
  },
  hmac({ secret, header, body, trigger }) {
    const { header: name = "", prefix = "", encoding = "hex", algorithm } = trigger;
    const given = header(name.toLowerCase());
    const digits = given.startsWith(prefix) ? given.slice(prefix.length) : "";
    const expected = sign(secret, "", body, algorithm).toString(encoding);
    if (!isAmong(expected, [encoding === "hex" ? digits.toLowerCase() : digits])) return undefined;
    return { key: expected, content: contentOf(body) };
  },
};

function sign(key: string | Buffer, prefix: string, body: Buffer, algorithm = "sha256"): Buffer {
  return createHmac(algorithm, key).update(prefix).update(body).digest();
}

function isAmong(expected: string, given: readonly string[]): boolean {
  const wanted = Buffer.from(expected);
  return given
    .map((each) => Buffer.from(each.trim()))
    .some((each) => each.length === wanted.length && timingSafeEqual(each, wanted));
}

/** Only digits. A dot follows the time in what is signed, so a fraction could be cut from the start of the body. */
function isRecent(seconds: string): boolean {
  return /^\d+$/.test(seconds) && Math.abs(Number(seconds) * SECOND - Date.now()) <= TOLERANCE_MS;
}

/** GitHub and Slack may send a form whose one field holds the JSON. The body says so itself, and unlike a header is signed. */
function payloadOf(body: Buffer): Buffer {
  if (body.toString("latin1", 0, FORM_FIELD.length + 1) !== `${FORM_FIELD}=`) return body;
  return Buffer.from(new URLSearchParams(body.toString()).get(FORM_FIELD) as string);
}

function contentOf(body: Buffer): Json {
  const text = new TextDecoder().decode(body);
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}
