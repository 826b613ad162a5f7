import { createHmac, randomUUID } from "node:crypto";
import { type StandardWebhooks, signingKeyOf, WEBHOOK_ID_HEADER } from "../../../proto/config/standard-webhooks.ts";
import { PcxError } from "../../../proto/failure.ts";
import { MiB, SECOND } from "../../../proto/units.ts";
import { firstHeaderValue, withoutHeaders } from "../../http/headers.ts";
import { isStream } from "../../http/request.ts";
import type { Credential, Signer } from "../credential.ts";

export const MAX_SIGNED_BYTES = 32 * MiB;
const OWN_HEADERS = new Set([WEBHOOK_ID_HEADER, "webhook-timestamp", "webhook-signature"]);

export function standardWebhooks({ secret, previousSecret }: StandardWebhooks): Credential {
  const keys = [secret, previousSecret].flatMap((each) => (each === undefined ? [] : [signingKeyOf(each)]));

  const sign: Signer = async ({ target, headers, body, readBody }) => {
    const id = firstHeaderValue(headers, WEBHOOK_ID_HEADER) || randomUUID();
    // Dots part what is signed. With one in the id, a caller could get a signature for a time of its own choosing.
    if (!/^[\x21-\x2d\x2f-\x7e]+$/.test(id))
      throw new PcxError("invalid", `${WEBHOOK_ID_HEADER} may hold only printable ASCII, with no dot or space`);
    const whole = isStream(body) ? await readBody(MAX_SIGNED_BYTES) : (body ?? "");
    const time = String(Math.floor(Date.now() / SECOND));
    const signatures = keys.map(
      (key) => `v1,${createHmac("sha256", key).update(`${id}.${time}.`).update(whole).digest("base64")}`,
    );
    const own = [WEBHOOK_ID_HEADER, id, "webhook-timestamp", time, "webhook-signature", signatures.join(" ")];
    return { target, headers: [...withoutHeaders(headers, OWN_HEADERS), ...own] };
  };
  return { headers: [], sign, secrets: [] };
}
