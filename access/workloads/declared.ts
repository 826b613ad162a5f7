import type { CallerDocument, Documents } from "../../proto/config/documents.ts";
import { type ClaimPatterns, MAX_SUBJECT_LENGTH } from "../../proto/config/identities.ts";
import { comparableIssuer, type PublicKey } from "../../proto/config/issuers.ts";
import type { Failure } from "../../proto/failure.ts";
import { isObject } from "../../proto/module/json.ts";
import { nameInFleet } from "../name-in-fleet.ts";
import { matchesName } from "../wildcards.ts";
import { type ClientCertificate, comparableName, kindOfName } from "./certificate.ts";
import { entryIdIn, entryIdOf, workloadId } from "./id.ts";
import type { Claims } from "./jwt.ts";

const MAX_NAMED_CALLERS = 5;

/** The caller that a JWT or a certificate stands for. */
export interface Workload {
  readonly caller: CallerDocument;
  readonly tokenId: string;
}

/** A JWT whose signature has been verified, and the JSON of the key that made it. No change can make this untrue. */
export interface Signed {
  readonly claims: Claims;
  readonly key: string;
}

export interface Issuer {
  readonly name: string;
  readonly url: string;
  readonly audiences: readonly unknown[];
  readonly hasFixedKeys: boolean;
  /** By their JSON. */
  readonly keys: ReadonlyMap<string, PublicKey>;
  readonly entries: Entries;
}

interface Entry {
  readonly id: string;
  readonly caller: CallerDocument;
  readonly pattern: string;
  readonly claims?: ClaimPatterns | undefined;
}

export function unauthenticated(detail: string): Failure {
  return { code: "unauthenticated", detail };
}

/** The issuers and the callers' identities of one configuration, compiled for matching. */
export class DeclaredWorkloads {
  readonly #issuers = new Map<string, Issuer>();
  readonly #certificates = new Entries();
  /** By the id of an entry. */
  readonly #callers = new Map<string, CallerDocument>();

  constructor(documents: Documents) {
    for (const { name, url, audience, hasFixedKeys = false } of documents.list("issuer")) {
      const keys = new Map(documents.get("issuer-keys", name)?.keys.map((key) => [JSON.stringify(key), { ...key }]));
      const compiled = { url: comparableIssuer(url), audiences: [audience].flat(), keys, entries: new Entries() };
      this.#issuers.set(name, { name, hasFixedKeys, ...compiled });
    }
    // A person can decide approvals, which no workload may.
    for (const caller of documents.list("caller")) if (caller.kind !== "person") this.#add(caller);
  }

  /** Undefined once that entry of its `identities`, or the entry's issuer, has been changed or removed. */
  callerOf(tokenId: string): CallerDocument | undefined {
    return this.#callers.get(entryIdIn(tokenId));
  }

  /** Several may share a URL, each with an audience of its own. */
  issuersAt(iss: unknown): Issuer[] {
    const url = typeof iss === "string" && comparableIssuer(iss);
    return [...this.#issuers.values()].filter((issuer) => issuer.url === url);
  }

  issuersOf({ iss, aud }: Claims): Issuer[] {
    return this.issuersAt(iss).filter(({ audiences }) => [aud].flat().some((one) => audiences.includes(one)));
  }

  byJwt({ claims, key }: Signed): Workload | Failure {
    const subject = claims.sub as string;
    const fitting = this.issuersOf(claims)
      .filter(({ keys }) => keys.has(key))
      .flatMap(({ entries }) => entries.matching(subject))
      .filter((entry) => !entry.claims || fitsClaims(entry.claims, claims));
    return onlyCallerOf(
      fitting.map((entry) => [entry, subject]),
      `the JWT of ${subject}`,
    );
  }

  byCertificate({ names, problem }: ClientCertificate): Workload | Failure {
    if (problem) return unauthenticated(`the client certificate is refused by tls.gateway.clientCa (${problem})`);
    const fitting = names
      .filter((name) => name.length <= MAX_SUBJECT_LENGTH)
      .flatMap((name) => this.#certificates.matching(comparableName(name)).map((entry) => [entry, name] as const))
      .filter(([{ pattern }, name]) => kindOfName(pattern) === kindOfName(name));
    return onlyCallerOf(fitting, `the client certificate of ${names[0] ?? "no name"}`);
  }

  #add(caller: CallerDocument): void {
    for (const identity of caller.identities ?? []) {
      const issuer = "issuer" in identity ? this.#issuers.get(identity.issuer) : undefined;
      const id = entryIdOf([caller.workspace, caller.name, identity, issuer?.url]);
      if ("certificate" in identity)
        this.#certificates.add({ id, caller, pattern: comparableName(identity.certificate) });
      else if (issuer) issuer.entries.add({ id, caller, pattern: identity.subject, claims: identity.claims });
      else continue;
      this.#callers.set(id, caller);
    }
  }
}

/** Most name one subject, and those are found without a search. */
class Entries {
  readonly #exact = new Map<string, Entry[]>();
  readonly #wild: Entry[] = [];

  add(entry: Entry): void {
    if (entry.pattern.includes("*")) this.#wild.push(entry);
    else this.#exact.set(entry.pattern, [...(this.#exact.get(entry.pattern) ?? []), entry]);
  }

  matching(subject: string): Entry[] {
    return [...(this.#exact.get(subject) ?? []), ...this.#wild.filter(({ pattern }) => matchesName(pattern, subject))];
  }
}

function onlyCallerOf(fitting: readonly (readonly [Entry, subject: string])[], what: string): Workload | Failure {
  const [first] = fitting;
  if (!first) return unauthenticated(`${what} fits no caller; add it to a caller's identities`);
  const [{ id, caller }, subject] = first;
  const names = new Set(fitting.map(([entry]) => nameInFleet(entry.caller)));
  if (names.size === 1) return { caller, tokenId: workloadId(id, subject) };
  const listed = [...names].sort().slice(0, MAX_NAMED_CALLERS).join(", ");
  return unauthenticated(`${what} fits ${names.size} callers (${listed}); narrow their identities until one is left`);
}

function fitsClaims(wanted: ClaimPatterns, claims: Claims): boolean {
  return Object.entries(wanted).every(([name, pattern]) => Object.hasOwn(claims, name) && fits(pattern, claims[name]));
}

/** Either side may be a list, of which one item must fit. Values are compared as text, since ids come as both. */
function fits(pattern: ClaimPatterns[string], value: unknown): boolean {
  if (Array.isArray(pattern)) return pattern.some((choice) => fits(choice, value));
  if (Array.isArray(value)) return value.some((item) => fits(pattern, item));
  if (typeof pattern === "object") return isObject(value) && fitsClaims(pattern, value);
  return typeof value !== "object" && matchesName(String(pattern), String(value));
}
