/** The APIs that each provider speaks, and the path, headers and envelope that its own SDK gives a call. */
import type { ConnectionDocument } from "../../../proto/config/documents.ts";
import { stringifyJson } from "../../../proto/json.ts";
import type { Provider } from "../../../proto/models/providers.ts";
import type { RawHeaders } from "../../http/headers.ts";
import type { Endpoint } from "../../policy/provider-endpoints.ts";
import { amountOf, type Fields, fieldsOf } from "../wire/json.ts";
import { FIRST_VERSION, FIRST_VERSION_AT } from "./call.ts";
import { OPERATIONS, type Operation } from "./operations.ts";

/** A call in an API that its provider speaks. */
export interface ProviderCall {
  readonly operation: Operation;
  readonly model: string;
  readonly streamed: boolean;
  readonly version: string;
  readonly betas: readonly string[];
}

export interface Envelope {
  /** Below the connection's URL. */
  readonly target: string;
  readonly headers: RawHeaders;
  /** What the path says. */
  readonly endpoint?: Partial<Endpoint>;
  /** Members to set in the body. Undefined removes one. */
  members?(fields: Fields): Fields;
  /** For a body that goes inside another. */
  wrap?(json: Buffer): Buffer;
}

interface ProviderApi {
  readonly speaks: readonly Operation[];
  /** What comes between the connection's URL and a path such as `/files`. Default: nothing. */
  rootOf?(connection: ConnectionDocument): string;
  /** Where it lists its models. The clouds list none that can be called by that name. */
  readonly listPath?: string;
  /** Default: the operation's own path. */
  envelopeOf?(connection: ConnectionDocument, call: ProviderCall): Envelope;
}

const CHAT: readonly Operation[] = ["chat", "embed"];
const RESPONSES: readonly Operation[] = ["responses", "compact", "countResponse"];
const MESSAGES: readonly Operation[] = ["messages", "countMessage"];
/** Bedrock counts only a request whose limit is at least this, and above its thinking budget. */
const LEAST_LIMIT_TO_COUNT = 1024;

/** One step of a path. */
export function escaped(name: string): string {
  // Through UTF-8, since half of a surrogate pair cannot be encoded.
  return Buffer.from(name)
    .toString()
    .replace(/[^\w.~:@-]+/g, encodeURIComponent);
}

const betaHeader = ({ betas }: ProviderCall): RawHeaders =>
  betas.length > 0 ? ["anthropic-beta", betas.join(",")] : [];

function versionAt(cloud: keyof typeof FIRST_VERSION_AT, { version }: ProviderCall): string {
  return version === FIRST_VERSION ? FIRST_VERSION_AT[cloud] : version;
}

function plainEnvelope(connection: ConnectionDocument, call: ProviderCall): Envelope {
  const { path, api } = OPERATIONS[call.operation];
  const version = api === "messages" ? ["anthropic-version", call.version] : [];
  return { target: rootOf(connection) + path, headers: [...version, ...betaHeader(call)] };
}

function azureRoot({ url, apiVersion }: ConnectionDocument): string {
  if (/\/openai\/v1\/?$/.test(url)) return "";
  return (/\/openai\/?$/.test(url) ? "" : "/openai") + (apiVersion ? "" : "/v1");
}

/** The dated versions of its API have the deployment in the path, except in Responses. */
function azureEnvelope(connection: ConnectionDocument, { operation, model }: ProviderCall): Envelope {
  const { apiVersion } = connection;
  const isDated = apiVersion && !/\/v1\/?$/.test(connection.url);
  const deployment = isDated && CHAT.includes(operation) ? `/deployments/${escaped(model)}` : "";
  const query = apiVersion ? `?api-version=${apiVersion}` : "";
  return { target: azureRoot(connection) + deployment + OPERATIONS[operation].path + query, headers: [] };
}

function bedrockEnvelope(_: ConnectionDocument, call: ProviderCall): Envelope {
  const { operation, model, streamed, betas } = call;
  const members = {
    ...{ model: undefined, stream: undefined, anthropic_version: versionAt("bedrock", call) },
    anthropic_beta: betas.length > 0 ? betas : undefined,
  };
  const at = (action: string, isAwsStream = false): Envelope => ({
    target: `/model/${escaped(model)}/${action}`,
    headers: betaHeader(call),
    endpoint: { deployment: model, isAwsStream },
    members: () => members,
  });
  if (operation === "messages") return streamed ? at("invoke-with-response-stream", true) : at("invoke");
  return {
    ...at("count-tokens"),
    members: ({ max_tokens, thinking }) => ({
      ...members,
      max_tokens: max_tokens ?? Math.max(LEAST_LIMIT_TO_COUNT, (amountOf(fieldsOf(thinking).budget_tokens) ?? 0) + 1),
    }),
    wrap: (json) => Buffer.from(stringifyJson({ input: { invokeModel: { body: json.toString("base64") } } })),
  };
}

export function vertexLocationOf({ project, region }: ConnectionDocument): string {
  return `projects/${project}/locations/${region}`;
}

function vertexEnvelope(connection: ConnectionDocument, call: ProviderCall): Envelope {
  const { operation, model, streamed } = call;
  const models = `${rootOf(connection)}/${vertexLocationOf(connection)}/publishers/anthropic/models`;
  const version = { anthropic_version: versionAt("vertex", call) };
  const headers = betaHeader(call);
  if (operation !== "messages") return { target: `${models}/count-tokens:rawPredict`, headers, members: () => version };
  return {
    target: `${models}/${escaped(model)}:${streamed ? "streamRawPredict" : "rawPredict"}`,
    headers,
    endpoint: { deployment: model },
    members: () => ({ ...version, model: undefined }),
  };
}

const v1Root = ({ url }: ConnectionDocument): string => (/\/v1(beta1)?\/?$/.test(url) ? "" : "/v1");

export const PROVIDER_APIS: Readonly<Record<Provider, ProviderApi>> = {
  openai: { speaks: [...CHAT, ...RESPONSES], listPath: "/models" },
  // It lists 20 models unless asked for more.
  anthropic: { speaks: MESSAGES, rootOf: v1Root, listPath: "/models?limit=1000" },
  openrouter: { speaks: [...CHAT, "messages", "responses"], listPath: "/models" },
  zai: { speaks: CHAT, listPath: "/models" },
  gemini: { speaks: CHAT, listPath: "/models" },
  azure: { speaks: [...CHAT, ...RESPONSES], rootOf: azureRoot, envelopeOf: azureEnvelope },
  bedrock: { speaks: MESSAGES, envelopeOf: bedrockEnvelope },
  vertex: { speaks: MESSAGES, rootOf: v1Root, envelopeOf: vertexEnvelope },
};

/** The operation by which a provider serves one of the one API's. Undefined if it cannot. */
export function operationAt(provider: Provider, asked: Operation): Operation | undefined {
  const { speaks } = PROVIDER_APIS[provider];
  if (speaks.includes(asked)) return asked;
  return asked === "chat" ? "messages" : undefined;
}

export function rootOf(connection: ConnectionDocument): string {
  return (connection.provider && PROVIDER_APIS[connection.provider].rootOf?.(connection)) ?? "";
}

/** With no provider, the request is made only for its refusal. */
export function envelopeOf(connection: ConnectionDocument | undefined, call: ProviderCall): Envelope {
  if (!connection?.provider) return { target: OPERATIONS[call.operation].path, headers: [] };
  return (PROVIDER_APIS[connection.provider].envelopeOf ?? plainEnvelope)(connection, call);
}
