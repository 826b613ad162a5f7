/** Errors as the SDKs of each model API read them. */

/** Whose SDK a request comes from. Vertex AI's reads errors as Anthropic's does. */
export type ModelClient = "openai" | "anthropic" | "bedrock";

const PATHS = /^\/v1\/(?:(responses\b)|(model\/.+\/(?:invoke|count-tokens))|messages\b|projects\/.+awPredict)/;

/** Undefined for chat and embeddings, whose SDKs read a problem document as it is. */
export function modelClientAt(target: string): ModelClient | undefined {
  const match = PATHS.exec(target);
  if (!match) return undefined;
  return match[1] ? "openai" : match[2] ? "bedrock" : "anthropic";
}

/** Anthropic's names. OpenAI's are the same where it has any. */
const TYPES: Readonly<Record<number, string>> = {
  401: "authentication_error",
  402: "billing_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  504: "timeout_error",
  529: "overloaded_error",
};

export function modelError(client: ModelClient, status: number, error: { message: string }, requestId: string): object {
  const typed = { type: TYPES[status] ?? (status < 500 ? "invalid_request_error" : "api_error"), ...error };
  if (client === "bedrock") return { message: error.message, error: typed };
  return client === "openai"
    ? { error: { param: null, ...typed } }
    : { type: "error", error: typed, request_id: requestId };
}
