/** Every way that pcx says no, with the HTTP status that carries it. */
const STATUS_BY_CODE = {
  invalid: 400,
  unauthenticated: 401,
  denied: 403,
  not_found: 404,
  conflict: 409,
  too_large: 413,
  rate_limited: 429,
  cancelled: 499,
  internal: 500,
  dns_failed: 502,
  connect_failed: 502,
  tls_failed: 502,
  upstream_failed: 502,
  outcome_unknown: 502,
  overloaded: 503,
  unavailable: 503,
  timeout: 504,
} as const;

export type FailureCode = keyof typeof STATUS_BY_CODE;

export const FAILURE_CODES = Object.keys(STATUS_BY_CODE) as [FailureCode, ...FailureCode[]];

/** Plain data, so that it crosses processes unchanged. */
export interface Failure {
  readonly code: FailureCode;
  /** What happened, to what, and what to do next. Never holds a secret. */
  readonly detail: string;
}

/** A failure that pcx expects and can explain. Any other exception is a bug, and is reported as `internal`. */
export class PcxError extends Error {
  override readonly name = "PcxError";
  readonly code: FailureCode;

  constructor(code: FailureCode, detail: string, options?: ErrorOptions) {
    super(detail, options);
    this.code = code;
  }
}

/** An MCP server's tool reported an error. `result` is what it answered, for the caller alone: it is never logged. */
export class ToolError extends PcxError {
  readonly result: object;

  constructor({ code, detail }: Failure, result: object) {
    super(code, detail);
    this.result = result;
  }
}

/** What a caller is told of an error. */
export type CallFailure = Failure & { readonly result?: object | undefined };

export function resultOfError(error: unknown): object | undefined {
  return error instanceof ToolError ? error.result : undefined;
}

export function errorOf(failure: CallFailure): PcxError {
  return failure.result ? new ToolError(failure, failure.result) : new PcxError(failure.code, failure.detail);
}

export function statusOf(code: FailureCode): number {
  return STATUS_BY_CODE[code];
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function failureOf(error: unknown): Failure {
  return { code: error instanceof PcxError ? error.code : "internal", detail: messageOf(error) };
}

export function hasCode(error: unknown, code: FailureCode): error is PcxError {
  return error instanceof PcxError && error.code === code;
}
