import { type Fields, fieldsOf, objectsIn, parseRounded, textOf } from "./json.ts";

const MAX_MESSAGE_LENGTH = 1000;

/** What a provider said was wrong. */
export interface ProviderProblem {
  readonly kind: "rate_limited" | "no_credit" | "provider_error";
  readonly message: string;
  /** The provider's own error object, which has its codes. */
  readonly error: Readonly<Fields>;
}

// No SDK's retries outlast these, though OpenAI, Anthropic and Z.AI give some of them the status 429. Z.AI's are the
// long numbers: an empty balance, a plan that has run out, and a plan's allowance for some hours, days or a month.
const NO_CREDIT_CODES =
  /^(402|1113|130[489]|131[06-9]|132[01]|insufficient_quota|billing_error|\w*spend_limit_reached)$/;
/** Anthropic says these with 400, and has no code for them. */
const NO_CREDIT_WORDS = /^your credit balance is too low|^you have reached your specified [\w ]*usage limits/i;
const RATE_LIMIT_CODES = new Set(["429", "rate_limit_error", "rate_limit_exceeded", "throttlingException"]);

/** What a cloud answers with a status that says something else, by its code or its words, and the usual status. */
const MISLABELLED: readonly (readonly [RegExp, number])[] = [
  [/^(API_KEY_INVALID|UnrecognizedClientException|InvalidSignatureException|ExpiredTokenException)\b/, 401],
  [/^FAILED_PRECONDITION$/, 403],
  [/^The provided model identifier is invalid/, 404],
  [/^ServiceQuotaExceededException\b/, 429],
];

/** A 400 blames the request, and so ends a fallback. `awsType` is the header in which AWS names an error. */
export function usualStatusOf(said: unknown, status: number, awsType = ""): number {
  if (status !== 400 && status !== 403) return status;
  const error = fieldsOf(said);
  const signs = [awsType, error.status, error.message, ...objectsIn(error.details).map(({ reason }) => reason)];
  return MISLABELLED.find(([pattern]) => signs.some((sign) => pattern.test(textOf(sign))))?.[1] ?? status;
}

/** The error in the body of a refusal. Google may put it in a list. */
export function errorIn(data: Fields | undefined, text: string): unknown {
  const body = data ?? objectsIn(parseRounded(`{"list":${text}}`)?.list)[0];
  return body?.error ?? body ?? text;
}

/** `said` is an error object, or a message alone. */
export function problemOf(said: unknown, status?: number): ProviderProblem {
  const error = fieldsOf(said);
  // OpenRouter says only that a provider gave an error, and keeps that provider's words apart.
  const words = [textOf(error.message ?? error.Message) || textOf(said), textOf(fieldsOf(error.metadata).raw)].filter(
    Boolean,
  );
  const message = words.join(": ").trim().slice(0, MAX_MESSAGE_LENGTH) || "it gave no reason";
  const codes = [status, error.code, error.type, fieldsOf(error.details).error_code].map((code) =>
    typeof code === "object" ? "" : String(code),
  );
  if (codes.some((code) => NO_CREDIT_CODES.test(code)) || NO_CREDIT_WORDS.test(message))
    return { kind: "no_credit", message, error };
  return { kind: codes.some((code) => RATE_LIMIT_CODES.has(code)) ? "rate_limited" : "provider_error", message, error };
}
