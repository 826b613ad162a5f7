/** What a method and path mean to a provider. Policy loads this too, so it imports none of the readers. */
import { segmentsOf } from "../../access/path-rules.ts";
import type { Provider } from "../../proto/models/providers.ts";

export type Api = "chat" | "messages" | "responses" | "embeddings" | "converse";

export interface Endpoint {
  /** The API whose replies pcx can count. */
  readonly api?: Api;
  /** Its JSON body says which model it is for. */
  readonly namesModel: boolean;
  readonly costs: boolean;
  /** It reaches neither the account's stored objects nor its administration. */
  readonly stateless: boolean;
  /** The model, where a cloud names it in the path. */
  readonly deployment?: string | undefined;
  /** Vertex AI's `projects/PROJECT/locations/REGION`. */
  readonly location?: string;
  /** The path asks for a stream, which comes in AWS's binary format. */
  readonly isAwsStream?: boolean;
  /** Bedrock's InvokeModel takes each maker's own body, and `api` holds only for Anthropic's. */
  readonly takesAnyBody?: boolean;
  /** A WebSocket that carries calls of the Responses API, which pcx does not read. */
  readonly isResponsesSocket?: boolean;
}

export function countedEndpoint(api: Api): Endpoint {
  return { api, namesModel: true, costs: true, stateless: true };
}

const FREE: Endpoint = { namesModel: false, costs: false, stateless: true };
export const TOKEN_COUNT: Endpoint = { ...FREE, namesModel: true };
const UNCOUNTED: Endpoint = { ...FREE, costs: true };
const STORED: Endpoint = { ...FREE, stateless: false };
/** Batches, assistants, fine-tuning, and whatever providers add next. */
const UNKNOWN: Endpoint = { ...STORED, costs: true };

const POSTS: readonly (readonly [RegExp, Endpoint])[] = [
  [/^(chat\/)?completions$/, countedEndpoint("chat")],
  [/^messages$/, countedEndpoint("messages")],
  [/^responses(\/compact)?$/, countedEndpoint("responses")],
  [/^embeddings$/, countedEndpoint("embeddings")],
  [/^(images(\/generations)?|audio\/speech|rerank)$/, { ...UNCOUNTED, namesModel: true }],
  [/^(images\/(edits|variations)|audio\/(transcriptions|translations))$/, UNCOUNTED],
  [/^(messages\/count_tokens|responses\/input_tokens)$/, TOKEN_COUNT],
  [/^(moderations|tokenizer?|detokenize)$/, FREE],
  [/^(files|(responses|(messages\/)?batches)\/[\w-]+\/cancel)$/, STORED],
];
/** The lists of models, and what clients ask to see that a server is up. */
const CATALOG = /^(|hello|health|version|providers|((embeddings|images)\/)?models(\/[\w~@][\w.:@~/-]*)?)$/;
const SESSIONS = /^(realtime|responses)$/;

/** What may stand between a connection's URL and an endpoint. */
const API_ROOT = /^(\/(v\d+(beta)?|api|paas|coding|openai|anthropic))*(\/|$)/i;
const DEPLOYMENT = /^deployments\/([\w.-]+)\/(.+)/i;
const READS: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS"]);

const INVOKE: Endpoint = { ...countedEndpoint("messages"), takesAnyBody: true };
const BEDROCK_ACTIONS: ReadonlyMap<unknown, Endpoint> = new Map([
  ["invoke", INVOKE],
  ["invoke-with-response-stream", { ...INVOKE, isAwsStream: true }],
  ["converse", countedEndpoint("converse")],
  ["converse-stream", { ...countedEndpoint("converse"), isAwsStream: true }],
  ["count-tokens", TOKEN_COUNT],
]);
const VERTEX_PATH =
  /^(?:v1(?:beta1)?\/)?(projects\/[^/]+\/locations\/[^/]+)\/publishers\/anthropic\/models\/([^/:]+):(?:streamR|r)awPredict$/;

function cloudEndpointOf(provider: Provider | undefined, steps: readonly string[]): Endpoint | undefined {
  if (provider === "bedrock") {
    const action = steps.length === 3 && steps[0] === "model" ? BEDROCK_ACTIONS.get(steps[2]) : undefined;
    return action && { ...action, deployment: steps[1] };
  }
  const [, location, model] = (provider === "vertex" && VERTEX_PATH.exec(steps.join("/"))) || [];
  if (!location) return undefined;
  if (model === "count-tokens") return { ...TOKEN_COUNT, location };
  return { ...countedEndpoint("messages"), location, deployment: model };
}

/** `methods` are all that the upstream might take the request for. `path` is below the connection's URL. */
export function endpointOf(
  methods: readonly string[],
  path: string,
  isWebSocket = false,
  provider?: Provider,
): Endpoint {
  const steps = segmentsOf(path).filter((segment) => segment !== "");
  const below = `/${steps.join("/")}`.replace(API_ROOT, "");
  const [, deployment, rest = below] = DEPLOYMENT.exec(below) ?? [];
  const name = rest.toLowerCase();
  const onlyReads = methods.every((method) => READS.has(method));
  if (isWebSocket)
    return { ...(onlyReads && SESSIONS.test(name) ? UNCOUNTED : UNKNOWN), isResponsesSocket: name === "responses" };
  if (onlyReads) return CATALOG.test(name) || SESSIONS.test(name) ? FREE : STORED;
  if (methods.every((method) => READS.has(method) || method === "DELETE")) return STORED;
  const endpoint = cloudEndpointOf(provider, steps) ?? POSTS.find(([pattern]) => pattern.test(name))?.[1] ?? UNKNOWN;
  // Read as a GET, the path of a chat lists the stored ones.
  const stateless = endpoint.stateless && methods.every((method) => method === "POST");
  return { deployment, ...endpoint, stateless };
}
