/** What may be asked of the one API. Bedrock's and Vertex AI's SDKs reach Messages by their own clouds' paths. */
import { unescape as percentDecode } from "node:querystring";
import { type Api, countedEndpoint, type Endpoint, TOKEN_COUNT } from "../../policy/provider-endpoints.ts";

export type Operation = "chat" | "embed" | "messages" | "countMessage" | "responses" | "compact" | "countResponse";

interface OperationTerms {
  /** Below `/v1`. */
  readonly path: string;
  readonly api: Api;
  readonly endpoint: Endpoint;
}

const counted = (path: string, api: Api): OperationTerms => ({ path, api, endpoint: countedEndpoint(api) });

export const OPERATIONS: Readonly<Record<Operation, OperationTerms>> = {
  chat: counted("/chat/completions", "chat"),
  embed: counted("/embeddings", "embeddings"),
  messages: counted("/messages", "messages"),
  countMessage: { path: "/messages/count_tokens", api: "messages", endpoint: TOKEN_COUNT },
  responses: counted("/responses", "responses"),
  compact: counted("/responses/compact", "responses"),
  countResponse: { path: "/responses/input_tokens", api: "responses", endpoint: TOKEN_COUNT },
};

/** What a request's path says. */
export interface Entry {
  readonly operation: Operation;
  readonly cloud?: "bedrock" | "vertex";
  readonly model?: string;
  readonly streamed?: boolean;
}

const BY_PATH: ReadonlyMap<string, Entry> = new Map(
  Object.entries(OPERATIONS).map(([operation, { path }]) => [`/v1${path}`, { operation: operation as Operation }]),
);
const BEDROCK_PATH = /^\/v1\/model\/(.+)\/(invoke|invoke-with-response-stream|count-tokens)$/;
const VERTEX_PATH =
  /^\/v1\/projects\/[^/]+\/locations\/[^/]+\/publishers\/anthropic\/models\/(.+):(?:streamR|r)awPredict$/;

/** For a POST. */
export function entryAt(path: string): Entry | undefined {
  return BY_PATH.get(path) ?? bedrockEntryAt(path) ?? vertexEntryAt(path);
}

function bedrockEntryAt(path: string): Entry | undefined {
  const [, model, action] = BEDROCK_PATH.exec(path) ?? [];
  if (model === undefined) return undefined;
  const operation = action === "count-tokens" ? "countMessage" : "messages";
  return { operation, cloud: "bedrock", model: percentDecode(model), streamed: action?.endsWith("stream") };
}

function vertexEntryAt(path: string): Entry | undefined {
  const model = VERTEX_PATH.exec(path)?.[1];
  if (model === undefined) return undefined;
  if (model === "count-tokens") return { operation: "countMessage", cloud: "vertex" };
  return { operation: "messages", cloud: "vertex", model: percentDecode(model) };
}
