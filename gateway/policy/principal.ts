import type { Attribution } from "../telemetry/records.ts";
import type { SenderRules } from "./sender.ts";

/** Who makes a request: a token's holder, a module's relay, a tool call, or pcx itself. */
export interface Principal extends Attribution {
  readonly rules: SenderRules;
  /** Of its token. */
  readonly expiresAt?: number;
  /** Its caller is disabled, or its module has lost its grant. */
  readonly isDisabled: boolean;
  /** pcx's own requests are not traced, and are not refused for the gateway's load: others may be waiting for them. */
  readonly isInternal: boolean;
}
