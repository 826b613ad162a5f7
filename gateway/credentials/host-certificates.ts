import { X509Certificate } from "node:crypto";
import { LRUCache } from "lru-cache";
import { openCa } from "../../access/ca.ts";
import type { Issuer } from "../../access/certificates.ts";
import type { Keyring } from "../../access/keyring.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import { waitAtMost } from "../../mesh/pacing.ts";
import type { Replica } from "../../mesh/replica.ts";
import type { CaDocument } from "../../proto/config/ca.ts";
import { Documents, documentKey } from "../../proto/config/documents.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { PcxError } from "../../proto/failure.ts";
import { DAY, HOUR, SECOND } from "../../proto/units.ts";
import { onFirstUse } from "../http/first-use.ts";

export const MAX_CACHED_CERTIFICATES = 1000;
export const WAIT_FOR_CA_MS = 5 * SECOND;
/** Half of a certificate's life. */
const RENEW_AFTER_MS = 12 * HOUR;
const WARN_OF_EXPIRY_MS = 30 * DAY;

const loadCertificates = onFirstUse(() => import("../../access/certificates.ts"));

interface Signer {
  readonly issuer: Issuer;
  readonly chain: string;
  /** All hosts' certificates share it. It never leaves this process. */
  readonly key: string;
}

/** The certificates that this gateway shows in intercepted tunnels, each made on first use. */
export class HostCertificates {
  readonly #replica: Replica;
  readonly #documents: Documents;
  readonly #keyring: Keyring;
  readonly #broadcast: Broadcast;
  readonly #issued = new LRUCache<string, { identity: Promise<TlsIdentity>; renewAt: number }>({
    max: MAX_CACHED_CERTIFICATES,
  });
  #signer: Promise<Signer> | undefined;
  #caExpiresAt = Infinity;

  constructor(replica: Replica, keyring: Keyring, broadcast: Broadcast) {
    this.#replica = replica;
    this.#documents = new Documents(replica);
    this.#keyring = keyring;
    this.#broadcast = broadcast;
    this.#noteExpiry();
  }

  get warnings(): string[] {
    if (this.#caExpiresAt - Date.now() > WARN_OF_EXPIRY_MS) return [];
    return [this.#expiryAdvice()];
  }

  /** `host` is a name, or an IP address without brackets. */
  async for(host: string): Promise<TlsIdentity> {
    // By the wall clock, as clients judge it: a monotonic one stands still while the machine sleeps.
    const now = Date.now();
    if (now >= this.#caExpiresAt) throw new PcxError("unavailable", this.#expiryAdvice());
    const known = this.#issued.get(host);
    if (known && now < known.renewAt) return known.identity;
    const identity = this.#issue(host);
    this.#issued.set(host, { identity, renewAt: now + RENEW_AFTER_MS });
    identity.catch(() => {
      this.#issued.delete(host);
      this.#signer = undefined;
    });
    return identity;
  }

  forget(changedKeys: readonly string[]): void {
    if (!changedKeys.includes(documentKey("ca"))) return;
    this.#issued.clear();
    this.#signer = undefined;
    this.#noteExpiry();
  }

  async #issue(host: string): Promise<TlsIdentity> {
    this.#signer ??= this.#loadSigner();
    const { issuer, chain, key } = await this.#signer;
    const { issueForHost } = await loadCertificates();
    return { cert: (await issueForHost(host, key, issuer)) + chain, key };
  }

  async #loadSigner(): Promise<Signer> {
    const ca = this.#documents.get("ca") ?? (await this.#askHostsForCa());
    const opened = openCa(ca, this.#keyring, this.#replica);
    const { issuerOf, newPrivateKey } = await loadCertificates();
    return { issuer: await issuerOf(opened), chain: ca.chain.join(""), key: newPrivateKey() };
  }

  /** Only a host may write the configuration, which is what keeps the fleet to one CA. */
  async #askHostsForCa(): Promise<CaDocument> {
    let stop = (): void => {};
    const made = new Promise<void>((resolve) => {
      stop = this.#replica.onChange(() => this.#documents.get("ca") && resolve());
    });
    this.#broadcast.publish("ca-needed", Buffer.from("{}"));
    await waitAtMost(WAIT_FOR_CA_MS, made);
    stop();
    const ca = this.#documents.get("ca");
    if (ca) return ca;
    throw new PcxError(
      "unavailable",
      "the fleet has no CA yet, and no host made one; run `pcx ca export`, then try again",
    );
  }

  #noteExpiry(): void {
    const ca = this.#documents.get("ca");
    this.#caExpiresAt = ca ? Date.parse(new X509Certificate(ca.certificate).validTo) : Infinity;
  }

  #expiryAdvice(): string {
    const when = `${Date.now() < this.#caExpiresAt ? "expires" : "expired"} at ${new Date(this.#caExpiresAt).toISOString()}`;
    const fix = this.#documents.get("ca")?.owner === "file" ? "replace ca in pcx.yaml" : "run `pcx ca rotate`";
    return `the CA of intercepted tunnels ${when}; ${fix}`;
  }
}
