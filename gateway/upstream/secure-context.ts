import { hash } from "node:crypto";
import { createSecureContext, rootCertificates, type SecureContext } from "node:tls";
import { LRUCache } from "lru-cache";

/** PEM text. */
export interface TlsTerms {
  readonly ca?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
}

// Thousands of tenants' connections often trust one authority, and each context is costly.
const contexts = new LRUCache<string, SecureContext>({ max: 1000 });

export function secureContextOf({ ca, cert, key }: TlsTerms, trust: "only" | "also" = "only"): SecureContext {
  const id = hash("sha256", JSON.stringify([ca, cert, key, trust]));
  const context =
    contexts.get(id) ?? createSecureContext({ ca: ca && trust === "also" ? [...rootCertificates, ca] : ca, cert, key });
  contexts.set(id, context);
  return context;
}
