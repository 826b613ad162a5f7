import { randomUUID } from "node:crypto";
import type { Keyring } from "../../access/keyring.ts";
import { oidcBinding } from "../../access/secret-bindings.ts";
import type { Replica } from "../../mesh/replica.ts";
import { parseRange } from "../../netguard/ranges.ts";
import { Documents } from "../../proto/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import type { OidcDocument, ProviderQuestion, ProviderReply } from "../../proto/oidc.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import { headerValue } from "../http/headers.ts";
import { newRequestId } from "../http/request-id.ts";
import { timeoutsOf } from "../limits/timeouts.ts";
import { Masker } from "../masking/masker.ts";
import { CollectedReply } from "../pipeline/collected-reply.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import { endpointOf } from "../upstream/destination.ts";
import { secureContextOf } from "../upstream/secure-context.ts";

const CALLER = "(sign-in)";
const MAX_WAIT_MS = 10 * SECOND;

interface Parts {
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly outbound: Outbound;
  readonly exchanges: Exchanges;
}

/** Sends a host's request to the OpenID Connect provider, through the guard and into the log. It follows no redirect. */
export async function askIdentityProvider(parts: Parts, question: ProviderQuestion): Promise<ProviderReply> {
  const oidc = new Documents(parts.replica).get("oidc");
  if (!oidc) throw new PcxError("unavailable", "this gateway knows of no provider yet; try again");
  const url = new URL(question.url);
  const { headers, form, secrets } = withClientSecret(question, oidc, parts);
  const method = form === undefined ? "GET" : "POST";
  const destination = {
    ...endpointOf(url),
    granted: (oidc.private ?? []).map(parseRange),
    secureContext: oidc.tls && secureContextOf(oidc.tls),
    // A socket of its own: a code that met a stale one could not be sent again.
    poolKey: randomUUID(),
  };

  const collected = new CollectedReply(MiB);
  const arrival = { requestId: newRequestId(), workspace: DEFAULT_WORKSPACE, caller: CALLER, method };
  const exchange = parts.exchanges.begin(arrival, collected);
  collected.exchange = exchange;
  exchange.record.path = url.pathname;
  const late = { code: "timeout", detail: `${url.host} did not answer within ${MAX_WAIT_MS} ms` } as const;
  const timer = setTimeout(() => exchange.fail(late), MAX_WAIT_MS);
  const decision = { allow: true, rule: "oidc", destination, limits: [], timeouts: timeoutsOf(undefined) } as const;
  parts.outbound.admit(exchange, decision, (permit) =>
    parts.outbound.send(exchange, permit, {
      method,
      path: url.pathname + url.search,
      headers: Object.entries({ ...headers, "user-agent": "pcx", connection: "close" }).flat(),
      body: form === undefined ? null : Buffer.from(form),
    }),
  );
  const { record, reply } = await collected.outcome;
  clearTimeout(timer);

  if (!reply) {
    const advice = record.code === "denied" ? "; if the provider is inside, add its range to oidc.private" : "";
    throw new PcxError(record.code ?? "upstream_failed", `${record.detail ?? `${url.host} gave no reply`}${advice}`);
  }
  const text = reply.body.toString();
  const body = reply.status < 300 ? text : (Masker.of(secrets)?.maskText(text) ?? text);
  return { status: reply.status, type: headerValue(reply.headers.flat(), "content-type") ?? "", body };
}

function withClientSecret(
  { headers, form }: ProviderQuestion,
  oidc: OidcDocument,
  { replica, keyring }: Parts,
): Pick<ProviderQuestion, "headers" | "form"> & { secrets: string[] } {
  if (form === undefined || oidc.secret === undefined) return { headers, form, secrets: [] };
  const sealed = replica.secret(oidc.secret);
  if (!sealed) throw new PcxError("unavailable", "oidc.clientSecret is missing from the store; apply the file again");
  const secret = keyring.open(oidcBinding(oidc), sealed) as string;
  const encoded = encodeURIComponent(secret);
  if (oidc.clientAuth === "body") return { headers, form: `${form}&client_secret=${encoded}`, secrets: [secret] };
  const basic = btoa(`${encodeURIComponent(oidc.clientId)}:${encoded}`);
  return { headers: { ...headers, authorization: `Basic ${basic}` }, form, secrets: [secret, basic] };
}
