import { parseRange } from "../../netguard/ranges.ts";
import {
  comparableIssuer,
  type IssuerDocument,
  type IssuerKeysDocument,
  keysIn,
  memberOf,
} from "../../proto/config/issuers.ts";
import { isSecureUrl } from "../../proto/config/oidc.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import { noReply } from "../../proto/gateway/no-reply.ts";
import { SECOND } from "../../proto/units.ts";
import { timeoutsOf } from "../limits/timeouts.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import { singleUse } from "../upstream/destination.ts";
import { secureContextOf } from "../upstream/secure-context.ts";

export const MAX_WAIT_MS = 10 * SECOND;

/** Fetches an issuer's keys for a host, through the guard and into the log. It follows no redirect. */
export async function fetchIssuerKeys(issuer: IssuerDocument, fetcher: Fetcher): Promise<IssuerKeysDocument> {
  const url = issuer.jwks ?? (await discover(issuer, fetcher));
  const jwks = await get(url, issuer, fetcher);
  try {
    return { keys: keysIn(jwks) };
  } catch (error) {
    throw new PcxError("upstream_failed", `${url} ${messageOf(error)}`);
  }
}

async function discover(issuer: IssuerDocument, fetcher: Fetcher): Promise<string> {
  const own = comparableIssuer(issuer.url);
  const url = `${own}/.well-known/openid-configuration`;
  const metadata = await get(url, issuer, fetcher);
  const [named, keysUrl] = ["issuer", "jwks_uri"].map((name) => memberOf(metadata, name));
  if (typeof named !== "string" || comparableIssuer(named) !== own)
    throw new PcxError("upstream_failed", `${url} does not name ${own} as its issuer; correct url, or give jwks`);
  if (typeof keysUrl === "string" && isSecureUrl(keysUrl)) return keysUrl;
  throw new PcxError("upstream_failed", `${url} has no https:// URL as its jwks_uri; give jwks`);
}

async function get(address: string, issuer: IssuerDocument, fetcher: Fetcher): Promise<string> {
  const url = new URL(address);
  const { record, reply } = await fetcher.fetchDirect({
    logAs: { workspace: DEFAULT_WORKSPACE, caller: "(issuers)", rule: `issuer ${issuer.name}` },
    destination: singleUse(url, (issuer.private ?? []).map(parseRange), issuer.tls && secureContextOf(issuer.tls)),
    timeouts: timeoutsOf(undefined),
    timeout: { ms: MAX_WAIT_MS, detail: `${url.host} did not answer within ${MAX_WAIT_MS} ms` },
    method: "GET",
    target: url.pathname + url.search,
    headers: ["Accept", "application/json, application/jwk-set+json"],
    body: undefined,
  });
  if (reply?.status === 200) return new TextDecoder().decode(reply.body);
  if (reply) throw new PcxError("upstream_failed", `${url.origin}${url.pathname} answered ${reply.status}`);
  throw noReply(record, "if the issuer is inside, add its range to its private");
}
