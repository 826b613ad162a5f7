/** Every kind of failure, with its HTTP status. */
const STATUS_BY_CODE = {
  invalid: 400,
  unauthenticated: 401,
  denied: 403,
  approval_required: 403,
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

/** An error as plain data, so that it crosses processes unchanged. `errorOf` and `failureOf` convert. */
export interface Failure {
  readonly code: FailureCode;
  /** What happened, to what, and what to do next. Never holds a secret. */
  readonly detail: string;
  /** The id of the question that a `confirm` rule asked about the request. */
  readonly approval?: string | undefined;
}

/** A `Failure` that is thrown. Any other exception is a bug, and is reported as `internal`. */
export class PcxError extends Error {
  override readonly name = "PcxError";
  readonly code: FailureCode;
  /** What an MCP server's tool answered along with its error. It is for the caller alone, and is never logged. */
  declare readonly result?: object;
  declare readonly approval?: string;

  constructor(
    code: FailureCode,
    detail: string,
    options?: ErrorOptions & { result?: object | undefined; approval?: string | undefined },
  ) {
    super(detail, options);
    this.code = code;
    if (options?.approval) this.approval = options.approval;
    // Not enumerable, so that a logger that is handed the error leaves it out.
    if (options?.result) Object.defineProperty(this, "result", { value: options.result });
  }
}

export function errorOf({ code, detail, approval }: Failure, result?: object): PcxError {
  return new PcxError(code, detail, { result, approval });
}

export function resultOfError(error: unknown): object | undefined {
  return error instanceof PcxError ? error.result : undefined;
}

export function statusOf(code: FailureCode): number {
  return STATUS_BY_CODE[code];
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function failureOf(error: unknown): Failure {
  if (!(error instanceof PcxError)) return { code: "internal", detail: messageOf(error) };
  const { code, message: detail, approval } = error;
  return approval === undefined ? { code, detail } : { code, detail, approval };
}

/** `CODE: DETAIL`, for a reader that gets only text. A denial's detail begins with its code already. */
export function textOfError(error: unknown): string {
  const { code, detail } = failureOf(error);
  return detail.startsWith(`${code}: `) ? detail : `${code}: ${detail}`;
}

export function hasCode(error: unknown, code: FailureCode): error is PcxError {
  return error instanceof PcxError && error.code === code;
}
