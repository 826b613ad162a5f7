/** Certificates for tests, which are skipped where there is no openssl. */
import { beforeEach } from "vitest";
import { has, needs } from "./needs.ts";
import { type Certificate, issueCertificate } from "./openssl.ts";

export type { Certificate };

export function makeCertificate(names: readonly string[]): Certificate {
  needs("openssl");
  return issueCertificate(names);
}

/** One for all the tests of a file or a `describe`. With no openssl it is empty, and they are skipped. */
export function sharedCertificate(names: readonly string[]): Certificate {
  beforeEach(() => needs("openssl"));
  return has("openssl") ? makeCertificate(names) : { ca: "", cert: "", key: "" };
}
