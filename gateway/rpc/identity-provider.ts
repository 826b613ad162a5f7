import type { Keyring } from "../../access/keyring.ts";
import { oidcBinding } from "../../access/secret-bindings.ts";
import type { Replica } from "../../mesh/replica.ts";
import { parseRange } from "../../netguard/ranges.ts";
import { Documents } from "../../proto/config/documents.ts";
import type { OidcDocument, ProviderReply, ProviderRequest } from "../../proto/config/oidc.ts";
import { PcxError } from "../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import { noReply } from "../../proto/gateway/no-reply.ts";
import { SECOND } from "../../proto/units.ts";
import { headerValue, withoutHeaders } from "../http/headers.ts";
import { timeoutsOf } from "../limits/timeouts.ts";
import { Masker } from "../masking/masker.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import { singleUse } from "../upstream/destination.ts";
import { secureContextOf } from "../upstream/secure-context.ts";

const CALLER = "(sign-in)";
const USER_AGENT = new Set(["user-agent"]);
const MAX_WAIT_MS = 10 * SECOND;

interface Deps {
  readonly replica: Replica;
  readonly keyring: Keyring;
  readonly fetcher: Fetcher;
}

/** Sends a host's request to the OpenID Connect provider, through the guard and into the log. It follows no redirect. */
export async function askIdentityProvider(question: ProviderRequest, deps: Deps): Promise<ProviderReply> {
  const oidc = new Documents(deps.replica).get("oidc");
  if (!oidc) throw new PcxError("unavailable", "this gateway knows of no provider yet; try again");
  const url = new URL(question.url);
  const { headers, form, secrets } = withClientSecret(question, oidc, deps);
  const { record, reply } = await deps.fetcher.fetchDirect({
    logAs: { workspace: DEFAULT_WORKSPACE, caller: CALLER, rule: "oidc" },
    destination: singleUse(url, (oidc.private ?? []).map(parseRange), oidc.tls && secureContextOf(oidc.tls)),
    timeouts: timeoutsOf(undefined),
    timeout: { ms: MAX_WAIT_MS, detail: `${url.host} did not answer within ${MAX_WAIT_MS} ms` },
    method: form === undefined ? "GET" : "POST",
    target: url.pathname + url.search,
    headers: withoutHeaders(Object.entries(headers).flat(), USER_AGENT),
    body: form,
  });

  if (!reply) throw noReply(record, "if the provider is inside, add its range to oidc.private");
  const text = reply.body.toString();
  const body = reply.status < 300 ? text : (Masker.of(secrets)?.maskText(text) ?? text);
  return { status: reply.status, type: headerValue(reply.headers.flat(), "content-type") ?? "", body };
}

function withClientSecret(
  { headers, form }: ProviderRequest,
  oidc: OidcDocument,
  { replica, keyring }: Deps,
): Pick<ProviderRequest, "headers" | "form"> & { secrets: string[] } {
  if (form === undefined || oidc.secret === undefined) return { headers, form, secrets: [] };
  const sealed = replica.secret(oidc.secret);
  if (!sealed) throw new PcxError("unavailable", "oidc.clientSecret is missing from the store; apply the file again");
  const secret = keyring.open(oidcBinding(oidc), sealed) as string;
  const encoded = encodeURIComponent(secret);
  if (oidc.clientAuth === "body") return { headers, form: `${form}&client_secret=${encoded}`, secrets: [secret] };
  const basic = btoa(`${encodeURIComponent(oidc.clientId)}:${encoded}`);
  return { headers: { ...headers, authorization: `Basic ${basic}` }, form, secrets: [secret, basic] };
}
