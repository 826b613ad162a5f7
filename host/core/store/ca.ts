import { caBinding, openCa } from "../../../access/ca.ts";
import { coalesce } from "../../../mesh/pacing.ts";
import { lazy } from "../../../platform/descriptors.ts";
import { type CaDocument, type CaSpec, certificatesIn } from "../../../proto/config/ca.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { Store } from "./store.ts";
import { ownedByFile, type Transaction } from "./transaction.ts";

const loadCertificates = lazy(() => import("../../../access/certificates.ts"));

const ON_FIRST_NEED = { author: "pcx", reason: "make the CA" };

/** The fleet's certificate authority. It is one document, so two hosts that make it at once end up with the same. */
export class FleetCa {
  readonly #store: Store;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Makes it, if the fleet has none. */
  async get(): Promise<CaDocument> {
    if (!this.#store.documents.get("ca")) await this.#create();
    const ca = this.#store.documents.get("ca");
    if (!ca) throw new PcxError("unavailable", "the CA was made, but this host has yet to read it; ask again");
    return ca;
  }

  /** Gives the edit that replaces the CA. The old key signs the new certificate, and is then deleted. */
  async prepareRotation(): Promise<(transaction: Transaction) => CaDocument> {
    const { keyring, replica } = this.#store;
    await replica.catchUp();
    const old = await this.get();
    if (old.owner === "file") throw ownedByFile("the CA");
    const { createCa, crossSign, issuerOf } = await loadCertificates();
    const issuer = await issuerOf(openCa(old, keyring, replica));
    const next = await createCa();
    const chain = [await crossSign(next, issuer)];
    return (transaction) => {
      if (transaction.documents.get("ca")?.certificate !== old.certificate)
        throw new PcxError("conflict", "the CA was replaced meanwhile, and was left so; see `pcx audit`");
      return put(transaction, { owner: "api", certificate: next.cert, chain, others: [old.certificate] }, next.key);
    };
  }

  readonly #create = coalesce(async () => {
    if (this.#store.documents.get("ca")) return;
    const { createCa } = await loadCertificates();
    const { cert, key } = await createCa();
    await this.#store.change(ON_FIRST_NEED, (transaction) => {
      if (!transaction.documents.get("ca"))
        put(transaction, { owner: "api", certificate: cert, chain: [], others: [] }, key);
    });
  });
}

/** Ends the overlap that a rotation began. */
export function retirePreviousCa(transaction: Transaction): CaDocument {
  const ca = transaction.documents.get("ca");
  if (ca?.owner === "file") throw ownedByFile("the CA");
  if (!ca?.others.length)
    throw new PcxError("conflict", "there is no previous CA to retire; `pcx ca rotate` leaves one");
  const alone = { ...ca, chain: [], others: [] };
  transaction.put("ca", [], alone, ca.secret);
  return alone;
}

/** The operator's own CA takes the place of any other. When the file drops it, pcx makes one on the next need. */
export function declareCa(transaction: Transaction, spec: CaSpec | undefined): void {
  if (!spec) {
    if (transaction.documents.get("ca")?.owner === "file") transaction.remove("ca");
    return;
  }
  const given = certificatesIn(spec.cert);
  const [certificate = "", ...others] = given.map(String);
  const chain = given.filter((each) => each.issuer !== each.subject).map(String);
  put(transaction, { owner: "file", certificate, chain, others }, spec.key);
}

function put(transaction: Transaction, shown: Omit<CaDocument, "secret">, key: string): CaDocument {
  const secret = transaction.sealUnlessSame(caBinding(shown), key, transaction.documents.get("ca")?.secret);
  const ca = { ...shown, secret };
  transaction.put("ca", [], ca, secret);
  return ca;
}
