import { segmentsOf } from "../../../access/path-rules.ts";
import { CHAT, type Dialect, EMBEDDINGS, MESSAGES, RESPONSES } from "./dialects.ts";

/** What pcx knows of a request that may run a model. */
export interface Endpoint {
  /** How to count what it uses. */
  readonly dialect?: Dialect;
  /** Its JSON body says which model it is for. */
  readonly namesModel: boolean;
  readonly costs: boolean;
}

const FREE: Endpoint = { namesModel: false, costs: false };
/** Batches, assistants, realtime sessions, uploads of audio, and whatever providers add next. */
const UNKNOWN: Endpoint = { namesModel: false, costs: true };

const ENDPOINTS: readonly (readonly [RegExp, Endpoint])[] = [
  [/^(chat\/)?completions$/, { dialect: CHAT, namesModel: true, costs: true }],
  [/^messages$/, { dialect: MESSAGES, namesModel: true, costs: true }],
  [/^responses(\/compact)?$/, { dialect: RESPONSES, namesModel: true, costs: true }],
  [/^embeddings$/, { dialect: EMBEDDINGS, namesModel: true, costs: true }],
  [/^(images\/generations|audio\/speech)$/, { namesModel: true, costs: true }],
  [/^(messages\/count_tokens|responses\/input_tokens)$/, { namesModel: true, costs: false }],
  [/^(files|moderations|(responses|(messages\/)?batches)\/[\w-]+\/cancel)$/, FREE],
];

/** What may stand between a connection's URL and an endpoint. */
const API_ROOT = /^(\/(v\d+(beta)?|api|paas|coding|openai|anthropic))*\//;
const RUNS_NOTHING: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS", "DELETE"]);

/** `methods` are all that the upstream might take the request for. */
export function endpointOf(methods: readonly string[], path: string, isWebSocket: boolean): Endpoint {
  if (isWebSocket) return UNKNOWN;
  if (methods.every((method) => RUNS_NOTHING.has(method))) return FREE;
  const steps = segmentsOf(path).filter((segment) => segment !== "");
  const name = `/${steps.join("/")}`.toLowerCase().replace(API_ROOT, "");
  return ENDPOINTS.find(([pattern]) => pattern.test(name))?.[1] ?? UNKNOWN;
}
