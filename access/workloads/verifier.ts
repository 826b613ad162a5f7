import { LRUCache } from "lru-cache";
import { lazy } from "../../platform/descriptors.ts";
import { MAX_SUBJECT_LENGTH } from "../../proto/config/identities.ts";
import type { PublicKey } from "../../proto/config/issuers.ts";
import { type Failure, messageOf } from "../../proto/failure.ts";
import { KiB, MINUTE, MiB, SECOND } from "../../proto/units.ts";
import { type DeclaredWorkloads, type Issuer, type Signed, unauthenticated } from "./declared.ts";
import { type Claims, decodeJwt } from "./jwt.ts";
import { Turns } from "./turns.ts";

const loadJose = lazy(() => import("jose/jwt/verify"));

export const MAX_JWT_BYTES = 12 * KiB;
export const MAX_CACHED_BYTES = 32 * MiB;
export const MAX_WAITING_PER_CLIENT = 1000;
/** Past this, only a client with no JWT waiting may add one. */
export const MAX_WAITING = 10_000;
export const ASK_FOR_KEYS_EVERY_MS = 5 * SECOND;
export const WAIT_FOR_KEYS_MS = 3 * SECOND;
/** How far an issuer's clock may be ahead. An expiry gets no such grace. */
export const CLOCK_SKEW_MS = MINUTE;
const VERIFIED_AT_ONCE = 4;

/** With none that takes a shared secret, which a public key could be passed off as. */
const ALGORITHMS = [
  ...["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
  ...["ES256", "ES384", "ES512", "EdDSA", "Ed25519"],
];

/** An issuer signs other things with the same keys and claims, such as `logout+jwt`, and marks them so. */
const OTHER_TYPE = /(?<!\b(at|id_token))\+jwt$/i;

const OVERLOADED: Failure = {
  code: "overloaded",
  detail: "too many new JWTs are waiting to be verified; try again, and use each JWT until it nears its expiry",
};

function refused(why: string): Failure {
  return unauthenticated(`the JWT is refused: ${why}`);
}

/** Verifies each JWT once. Nothing that a stranger sends makes it fetch keys at will, or keeps others waiting long. */
export class JwtVerifier {
  readonly #declared: () => DeclaredWorkloads;
  readonly #askForKeys: (issuer: string) => void;
  // Only those that fit a caller are kept, since anyone can get a genuine JWT from a public issuer.
  readonly #verified = new LRUCache<string, Signed>({
    maxSize: MAX_CACHED_BYTES,
    sizeCalculation: (_, jwt) => jwt.length,
  });
  readonly #underWay = new Map<string, Promise<Failure | undefined>>();
  readonly #underWayByClient = new Map<string, number>();
  readonly #turns = new Turns(VERIFIED_AT_ONCE);
  /** By issuer: the last time that its keys were asked for. */
  readonly #asks = new Map<string, { at: number; answered: Promise<void>; answer(): void }>();

  constructor(declared: () => DeclaredWorkloads, askForKeys: (issuer: string) => void) {
    this.#declared = declared;
    this.#askForKeys = askForKeys;
  }

  verified(jwt: string): Signed | undefined {
    return this.#verified.get(jwt);
  }

  /** Resolves with why the JWT stands for no caller, if it does not. */
  async verify(jwt: string, client: string): Promise<Failure | undefined> {
    const shared = this.#underWay.get(jwt);
    if (shared) return shared;
    if (jwt.length > MAX_JWT_BYTES) return refused(`it is over ${MAX_JWT_BYTES} characters`);
    const decoded = decodeJwt(jwt);
    if (!decoded) return refused("it is malformed; check that it is whole");
    const { header, claims } = decoded;
    const flaw = this.#flawIn(header, claims);
    if (flaw) return refused(flaw);
    if (this.#countFor(client, 0) >= (this.#underWay.size < MAX_WAITING ? MAX_WAITING_PER_CLIENT : 1))
      return OVERLOADED;

    const outcome = this.#verify(jwt, header.kid, claims, client).finally(() => {
      this.#underWay.delete(jwt);
      this.#countFor(client, -1);
    });
    this.#underWay.set(jwt, outcome);
    this.#countFor(client, 1);
    return outcome;
  }

  /** An ask that found new keys was no waste, and so does not delay the next. */
  noteNewKeys(issuer: string): void {
    this.#asks.get(issuer)?.answer();
    this.#asks.delete(issuer);
  }

  /** What can be told with no cryptography. None of it says anything of the callers. */
  #flawIn({ alg, typ }: Claims, claims: Claims): string | undefined {
    const { iss, sub, exp } = claims;
    const [issuer] = this.#declared().issuersAt(iss);
    if (!issuer) return "its issuer (iss) is not the url of any of pcx's issuers";
    if (this.#declared().issuersOf(claims).length === 0)
      return `its audience (aud) is not one that the issuer ${issuer.name} is set to take`;
    if (!ALGORITHMS.includes(alg as string)) return `its algorithm (alg) is not one of ${ALGORITHMS.join(", ")}`;
    if (typeof typ === "string" && OTHER_TYPE.test(typ)) return "its type (typ) is not that of an access or ID token";
    if (typeof sub !== "string" || !sub || sub.length > MAX_SUBJECT_LENGTH)
      return `it needs a subject (sub) of up to ${MAX_SUBJECT_LENGTH} characters`;
    if (typeof exp !== "number") return "it has no expiry (exp)";
    return exp * SECOND > Date.now() ? undefined : "it has expired; get a new one, or read its file again";
  }

  async #verify(jwt: string, kid: unknown, claims: Claims, client: string): Promise<Failure | undefined> {
    const issuers = (): Issuer[] => this.#declared().issuersOf(claims);
    const candidates = (): Map<string, PublicKey> =>
      new Map(issuers().flatMap(({ keys }) => [...keys].filter(([, key]) => !kid || !key.kid || key.kid === kid)));
    let why: string | undefined;
    const tried = new Set<string>();
    const findSigner = async (): Promise<string | undefined> => {
      for (const [json, key] of candidates()) {
        if (tried.has(json)) continue;
        tried.add(json);
        why = await this.#turns.run(client, () => errorInSignature(jwt, key));
        if (why === undefined) return json;
      }
      return undefined;
    };

    let key = await findSigner();
    // Unless the JWT names one of the known keys, a new one may have signed it.
    if (key === undefined && !(kid && [...candidates().values()].some((known) => known.kid === kid))) {
      await Promise.all(issuers().map((issuer) => this.#newKeysOf(issuer)));
      key = await findSigner();
    }
    if (key !== undefined) return this.#accept(jwt, { claims, key });
    return why === undefined ? lackOfKey(issuers()) : refused(why);
  }

  #accept(jwt: string, signed: Signed): Failure | undefined {
    const found = this.#declared().byJwt(signed);
    if ("code" in found) return found;
    this.#verified.set(jwt, signed);
    return undefined;
  }

  /** The issuer may have rotated its keys. Requests share one ask, and between asks none waits. */
  #newKeysOf({ name, hasFixedKeys }: Issuer): Promise<void> | undefined {
    const last = this.#asks.get(name);
    if (hasFixedKeys || (last && performance.now() - last.at < ASK_FOR_KEYS_EVERY_MS)) return last?.answered;
    let answer!: () => void;
    const answered = new Promise<void>((resolve) => {
      answer = resolve;
      setTimeout(resolve, WAIT_FOR_KEYS_MS).unref();
    });
    this.#asks.set(name, { at: performance.now(), answered, answer });
    this.#askForKeys(name);
    return answered;
  }

  #countFor(client: string, change: number): number {
    const count = (this.#underWayByClient.get(client) ?? 0) + change;
    if (count > 0) this.#underWayByClient.set(client, count);
    else this.#underWayByClient.delete(client);
    return count;
  }
}

async function errorInSignature(jwt: string, key: PublicKey): Promise<string | undefined> {
  const { jwtVerify } = await loadJose();
  const options = { algorithms: ALGORITHMS, clockTolerance: CLOCK_SKEW_MS / SECOND };
  return jwtVerify(jwt, key, options).then(() => undefined, messageOf);
}

function lackOfKey(issuers: readonly Issuer[]): Failure {
  const lacking = issuers.find(({ keys }) => keys.size === 0);
  if (!lacking) return refused("its key (kid) is not among its issuer's keys");
  return { code: "unavailable", detail: `pcx has no keys of the issuer ${lacking.name} yet; \`pcx status\` says why` };
}
