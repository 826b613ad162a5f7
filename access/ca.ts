import { hash } from "node:crypto";
import type { CaDocument } from "../proto/config/ca.ts";
import type { TlsIdentity } from "../proto/config/settings.ts";
import { PcxError } from "../proto/failure.ts";
import type { Keyring } from "./keyring.ts";

export function caBinding({ certificate }: Pick<CaDocument, "certificate">): string {
  return `the CA ${hash("sha256", certificate).slice(0, 16)}`;
}

/** The CA's certificate, with its private key. */
export function openCa(
  ca: CaDocument,
  keyring: Keyring,
  store: { secret(id: string): Uint8Array | undefined },
): TlsIdentity {
  const sealed = store.secret(ca.secret);
  if (!sealed) throw new PcxError("unavailable", "the CA's key is missing from the store; restore it from a backup");
  return { cert: ca.certificate, key: keyring.open(caBinding(ca), sealed) as string };
}
