import type { EndedTokens } from "../../access/ended-tokens.ts";
import type { TokenUseMeter } from "../../access/token-use.ts";
import { looksLikeJwt } from "../../access/workloads/jwt.ts";
import { RELAY_TOKEN_SCHEME } from "../../proto/module/relay.ts";
import { type Fault, statusOfFault, thrownFault } from "../http/fault.ts";
import { firstHeaderValue, headerValue } from "../http/headers.ts";
import { nameOfPair, splitTarget, valueOfPair } from "../http/query.ts";
import type { Downstream } from "../http/reply.ts";
import type { InboundRequest } from "../http/request.ts";
import { RefusalPace } from "../limits/refusal-pace.ts";
import type { Policy } from "../policy/policy.ts";
import type { Principal } from "../policy/principal.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import { refusedRequestOf } from "../telemetry/records.ts";

/** A client may send a JWT for the upstream beside the one for pcx. */
const MAX_JWTS_IN_REQUEST = 3;

const NO_TOKEN: Fault = {
  code: "unauthenticated",
  detail:
    "the request has no valid pcx token; send one as `Authorization: Bearer TOKEN`. It may have expired or been revoked",
};
export const NO_PROXY_TOKEN: Fault = {
  code: "unauthenticated",
  status: 407,
  detail: "the request has no valid pcx token; give one as the proxy's password, as in http://pcx:TOKEN@HOST:PORT",
};

export interface PresentedKey {
  /** Left out for a client certificate. */
  readonly token?: string;
  readonly principal: Principal;
  /** Set when the key was `TOKEN@CONNECTION`. */
  readonly connection?: string;
}

type KeyLookup = Pick<Policy, "identify" | "identifyRelay" | "connections">;

export interface AuthenticatorDeps {
  readonly policy: Policy;
  readonly metrics: GatewayMetrics;
  readonly tokenUse: TokenUseMeter;
  readonly endedTokens: EndedTokens;
  whyUnavailable(): Fault | undefined;
}

/** Finds a request's pcx token or JWT, in the places where an SDK would put its key, or else its client certificate. */
export class Authenticator {
  readonly #deps: AuthenticatorDeps;
  readonly #badTokens = new RefusalPace();

  constructor(deps: AuthenticatorDeps) {
    this.#deps = deps;
  }

  /**
   * It returns a promise only for a JWT that has not been verified yet. If it finds no caller, it refuses the request,
   * which is counted, and has a record only if its token was once good.
   */
  authenticate(
    request: InboundRequest,
    downstream: Downstream,
  ): PresentedKey | undefined | Promise<PresentedKey | undefined> {
    const key = this.#keyOf(request);
    if (key) {
      this.#deps.tokenUse.note(key.principal.tokenId);
      return key;
    }
    const jwts = this.#candidatesOf(request).filter(looksLikeJwt);
    return jwts.length > 0 ? this.#byJwt(request, downstream, jwts) : this.#byCertificate(request, downstream);
  }

  /** Whether its key is `TOKEN@CONNECTION`. A JWT counts before it has been verified. */
  namesConnection(request: InboundRequest): boolean {
    if (this.#keyOf(request)?.connection !== undefined) return true;
    return this.#candidatesOf(request).some((key) => key.includes("@") && looksLikeJwt(key.slice(0, key.indexOf("@"))));
  }

  /** The first good one. */
  #keyOf(request: InboundRequest, policy: KeyLookup = this.#deps.policy): PresentedKey | undefined {
    const { headers, tunnel } = request;
    const forProxy = tunnel ? tunnel.proxyAuthorization : firstHeaderValue(headers, "proxy-authorization");
    // A relay's token stands alone: one that its module adds counts for nothing, even when the relay's is bad.
    if (isForProxy(request) || forProxy?.startsWith(RELAY_TOKEN_SCHEME)) return keyForProxy(policy, forProxy);
    return (
      keyInHeader(policy, firstHeaderValue(headers, "authorization")) ??
      keyInHeader(policy, firstHeaderValue(headers, "x-api-key")) ??
      keyWhereConnectionsTakeIt(policy, request)
    );
  }

  /** All that could be a key, found by looking in every place with a lookup that accepts nothing. */
  #candidatesOf(request: InboundRequest): string[] {
    const candidates: string[] = [];
    const note = (token: string): undefined => void candidates.push(token);
    this.#keyOf(request, { identify: note, identifyRelay: note, connections: this.#deps.policy.connections });
    return candidates;
  }

  async #byJwt(request: InboundRequest, downstream: Downstream, jwts: string[]): Promise<PresentedKey | undefined> {
    const { policy, metrics } = this.#deps;
    const verify = (jwt: string): Promise<Fault | undefined> => policy.verify(jwt, request.client).catch(thrownFault);
    const faults = await Promise.all(jwts.slice(0, MAX_JWTS_IN_REQUEST).map(verify));
    const key = this.#keyOf(request);
    const fault = faults.find((each) => each !== undefined) ?? NO_TOKEN;
    metrics.countJwtCheck(key ? "ok" : fault.code);
    if (key) return key;
    // A JWT that could not be checked just now must not leave its request to another caller's certificate.
    return fault.code === "unauthenticated"
      ? this.#byCertificate(request, downstream, fault)
      : this.#refuse(request, downstream, fault);
  }

  /** A key that is no good counts for nothing beside a certificate, since many SDKs must be given one. */
  #byCertificate(request: InboundRequest, downstream: Downstream, ofJwt?: Fault): PresentedKey | undefined {
    const { certificate } = request;
    const found = certificate && this.#deps.policy.identifyCertificate(certificate);
    return found && "rules" in found ? { principal: found } : this.#refuse(request, downstream, ofJwt ?? found);
  }

  #refuse(request: InboundRequest, downstream: Downstream, reason: Fault | undefined): undefined {
    const fault =
      this.#deps.whyUnavailable() ?? (isForProxy(request) ? challengeOfProxy(reason) : (reason ?? NO_TOKEN));
    this.#deps.metrics.countUnidentified(fault.code);
    for (const token of fault.code === "unauthenticated" ? this.#candidatesOf(request) : [])
      this.#deps.endedTokens.note(token, () => refusedRequestOf(request, statusOfFault(fault)));
    // Many clients send their token only after a challenge, which is no mistake of theirs.
    const held = fault.code === "unauthenticated" && showsKey(request) && this.#badTokens.hold(request.client ?? "");
    if (held) held.then(() => downstream.refuse(fault));
    else downstream.refuse(fault);
  }
}

function challengeOfProxy(reason: Fault = NO_PROXY_TOKEN): Fault {
  return reason.code === "unauthenticated" ? { ...NO_PROXY_TOKEN, ...reason } : reason;
}

/** Reads the value of `Proxy-Authorization`. */
export function keyForProxy(policy: KeyLookup, value: string | undefined): PresentedKey | undefined {
  if (!value?.startsWith(RELAY_TOKEN_SCHEME)) return keyInHeader(policy, value);
  const token = value.slice(RELAY_TOKEN_SCHEME.length);
  const principal = policy.identifyRelay(token);
  return principal && { token, principal };
}

function keyInHeader(policy: KeyLookup, value: string | undefined): PresentedKey | undefined {
  if (value === undefined) return undefined;
  for (const candidate of candidatesIn(value)) {
    const key = recognise(policy, candidate);
    if (key) return key;
  }
  return undefined;
}

function keyWhereConnectionsTakeIt(policy: KeyLookup, { headers, target }: InboundRequest): PresentedKey | undefined {
  const places = policy.connections.keyPlaces;
  for (let at = 0; at < headers.length; at += 2) {
    const key = places.headers.has((headers[at] as string).toLowerCase()) && keyInHeader(policy, headers[at + 1]);
    if (key) return key;
  }
  for (const pair of splitTarget(target)[1]?.split("&") ?? []) {
    const key = places.parameters.has(nameOfPair(pair)) && recognise(policy, valueOfPair(pair));
    if (key) return key;
  }
  return undefined;
}

function recognise(policy: KeyLookup, key: string): PresentedKey | undefined {
  // A search forwards is many times quicker, which counts in a JWT of a thousand characters.
  const at = key.includes("@") ? key.lastIndexOf("@") : -1;
  const bare = at > 0 ? key.slice(0, at) : undefined;
  const ofBare = bare && policy.identify(bare);
  if (bare && ofBare) return { token: bare, principal: ofBare, connection: key.slice(at + 1) };
  const principal = policy.identify(key);
  return principal && { token: key, principal };
}

export function isForProxy({ method, target, tunnel }: InboundRequest): boolean {
  return target[0] !== "/" || method === "CONNECT" || tunnel !== undefined;
}

/** The user in the proxy's URL. Behind a relay, the client's header comes after the relay's own. */
export function proxyUserOf({ headers, tunnel }: InboundRequest): string | undefined {
  if (tunnel) return tunnel.proxyUser;
  const encoded = /(?:^|, )basic +([^\s,]+)/i.exec(headerValue(headers, "proxy-authorization") ?? "")?.[1];
  return encoded && Buffer.from(encoded, "base64").toString().split(":", 1)[0];
}

/** Whether there is anything, good or bad, in a usual place for a key. */
function showsKey(request: InboundRequest): boolean {
  const places = isForProxy(request) ? ["proxy-authorization"] : ["authorization", "x-api-key"];
  return places.some((name) => firstHeaderValue(request.headers, name));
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
  // Anchored, so that a header full of `Credential=` is searched once.
  if (scheme.startsWith("aws4-"))
    return /^Credential=([^,\s]+?)\/\d{8}\//.exec(rest.slice(rest.indexOf("Credential=")))?.slice(1) ?? [];
  const equals = rest.indexOf("=");
  // As in `key=KEY` and `Token token="KEY"`.
  return equals < 0 ? [rest] : [rest, rest.slice(equals + 1).replaceAll('"', "")];
}
