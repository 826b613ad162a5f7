import type { Failure } from "../../proto/failure.ts";
import type { ReplySink } from "../http/reply.ts";

/** All that masking needs of a request. As a sink, it is the stage after masking. */
export interface MaskingContext extends ReplySink {
  /** The reply held a secret. */
  noteMasked(): void;
  /** Refuses the request, or cuts its reply if that has begun. Does nothing once the request has ended. */
  fail(failure: Failure): void;
  /** However the request ends. Decoding stops then. */
  onFinish(cleanUp: () => void): void;
}
