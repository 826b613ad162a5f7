import { FAILURE_CODES, type FailureCode, PcxError } from "../../proto/failure.ts";

/** Fails a call with a kind that the caller can act on. Any other exception fails it as `internal`. */
export class ModuleError extends PcxError {
  readonly kind: FailureCode;

  constructor(kind: FailureCode, message: string) {
    super(FAILURE_CODES.includes(kind) ? kind : "internal", message);
    this.kind = this.code;
  }
}
