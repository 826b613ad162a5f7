export type GuardErrorCode = "denied" | "dns_failed" | "connect_failed" | "tls_failed" | "timeout" | "overloaded";

interface Facts {
  readonly host: string;
  readonly addresses?: readonly string[];
  readonly address?: string | undefined;
  readonly reason?: string | undefined;
  readonly cause?: unknown;
}

/** Why no connection was made. Whatever the code, no byte of a request has been sent. */
export class GuardError extends Error {
  override readonly name = "GuardError";
  readonly code: GuardErrorCode;
  readonly host: string;
  /** All that the host resolved to; empty if the lookup did not finish. */
  readonly addresses: readonly string[];
  /** The address that was refused, or whose TLS handshake did not succeed. */
  readonly address?: string;
  /** For `denied`, the kind of address; otherwise the system's code, such as `ECONNREFUSED`. */
  readonly reason?: string;

  constructor(code: GuardErrorCode, message: string, facts: Facts) {
    super(message, facts.cause === undefined ? undefined : { cause: facts.cause });
    this.code = code;
    this.host = facts.host;
    this.addresses = facts.addresses ?? [];
    this.address = facts.address;
    this.reason = facts.reason;
  }
}

export function systemCode(error: unknown): string {
  const { code, message } = error as NodeJS.ErrnoException;
  return code ?? message;
}
