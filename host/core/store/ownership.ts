import { PcxError } from "../../../proto/failure.ts";

/** What the file declares, only the file changes or removes. */
export function ownedByFile(what: string): PcxError {
  return new PcxError("conflict", `${what} belongs to pcx.yaml; change it there, and apply it`);
}
