import type { IncomingMessage } from "node:http";
import type { Identity } from "../../access/directory.ts";
import { PASS_SCHEME } from "../../proto/module/relay.ts";
import { nameOfPair, splitTarget, valueOfPair } from "../http/query.ts";
import type { KeyPlaces } from "../policy/connections.ts";
import type { Policy } from "../policy/policy.ts";

export interface PresentedKey {
  readonly token: string;
  readonly identity: Identity;
  /** Set when the key was `TOKEN@CONNECTION`. */
  readonly connection?: string;
}

/** What could be a key in the value of `Authorization`, or of a header like it. */
function candidatesIn(value: string): string[] {
  const space = value.indexOf(" ");
  const scheme = space < 0 ? "" : value.slice(0, space).toLowerCase();
  const rest = value.slice(space + 1).trim();
  if (scheme === "basic") {
    const pair = Buffer.from(rest, "base64").toString();
    const colon = pair.indexOf(":");
    // git and proxies put a key in the password; Stripe and others, in the user name.
    return colon < 0 ? [pair] : [pair.slice(colon + 1), pair.slice(0, colon)];
  }
  if (scheme.startsWith("aws4-")) return /Credential=([^,\s]+?)\/\d{8}\//.exec(rest)?.slice(1) ?? [];
  const equals = rest.indexOf("=");
  // As in `key=KEY` and `Token token="KEY"`.
  return equals < 0 ? [rest] : [rest, rest.slice(equals + 1).replaceAll('"', "")];
}

function recognise(policy: Policy, key: string): PresentedKey | undefined {
  const at = key.lastIndexOf("@");
  const bare = at > 0 ? key.slice(0, at) : undefined;
  const bareIdentity = bare && policy.identify(bare);
  if (bare && bareIdentity) return { token: bare, identity: bareIdentity, connection: key.slice(at + 1) };
  const identity = policy.identify(key);
  return identity && { token: key, identity };
}

function keyInHeader(policy: Policy, value: string | string[] | undefined): PresentedKey | undefined {
  if (typeof value !== "string") return undefined;
  for (const candidate of candidatesIn(value)) {
    const key = recognise(policy, candidate);
    if (key) return key;
  }
  return undefined;
}

function keyInOwnPlace(
  policy: Policy,
  places: KeyPlaces,
  request: IncomingMessage,
  query: string | undefined,
): PresentedKey | undefined {
  for (const name in request.headers) {
    const key = places.headers.has(name) && keyInHeader(policy, request.headers[name]);
    if (key) return key;
  }
  for (const pair of query?.split("&") ?? []) {
    const key = places.parameters.has(nameOfPair(pair)) && recognise(policy, valueOfPair(pair));
    if (key) return key;
  }
  return undefined;
}

/** The first good token among the places where an SDK would put its key. */
export function presentedKey(
  policy: Policy,
  request: IncomingMessage,
  query: string | undefined,
): PresentedKey | undefined {
  return (
    keyInHeader(policy, request.headers.authorization) ??
    keyInHeader(policy, request.headers["x-api-key"]) ??
    keyInOwnPlace(policy, policy.connections.keyPlaces, request, query)
  );
}

/** A relay's pass stands alone: a token that its module adds counts for nothing, even when the pass is bad. */
export function keyOfRequest(policy: Policy, request: IncomingMessage, reverse: boolean): PresentedKey | undefined {
  const forProxy = request.headers["proxy-authorization"];
  if (forProxy?.startsWith(PASS_SCHEME)) {
    const token = forProxy.slice(PASS_SCHEME.length);
    const identity = policy.passes.identify(token);
    return identity && { token, identity };
  }
  return reverse ? presentedKey(policy, request, splitTarget(request.url as string)[1]) : keyInHeader(policy, forProxy);
}

/** Whether there is anything, good or bad, in a usual place for a key. */
export function showsKey({ headers }: IncomingMessage, reverse: boolean): boolean {
  return Boolean(reverse ? (headers.authorization ?? headers["x-api-key"]) : headers["proxy-authorization"]);
}
