/** The clouds' model services on loopback, and their own SDKs. They give the replies and failures of providers.ts. */
import { hash } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { text as readText } from "node:stream/consumers";
import { AnthropicBedrock } from "@anthropic-ai/bedrock-sdk";
import { AnthropicVertex } from "@anthropic-ai/vertex-sdk";
import { BedrockRuntimeClient } from "@aws-sdk/client-bedrock-runtime";
import { EventStreamCodec } from "@smithy/eventstream-codec";
import aws4 from "aws4";
import { TOKEN } from "./pcx.ts";
import { ANSWER, messageEvents, messageReply } from "./provider-wire.ts";
import { answer, PROVIDER_KEY, type ProviderRequest } from "./providers.ts";
import { startUpstream, type Upstream } from "./upstream.ts";

type Cloud = "azure" | "bedrock" | "vertex" | "gemini";

export const AWS_KEYS = { accessKeyId: "AKIDMODELS", secretAccessKey: PROVIDER_KEY };
const AWS_REGION = "us-east-1";
const VERTEX = { project: "acme", region: "us-east5" };

export interface MockCloud extends Omit<Upstream, "connection"> {
  readonly connection: { readonly url: string };
  /** Each body as it arrived. */
  readonly bodies: string[];
}

const codec = new EventStreamCodec(
  (bytes) => Buffer.from(bytes).toString(),
  (text) => Buffer.from(text),
);

function frame(name: string, payload: object, kind = "event"): Uint8Array {
  const text = (value: string): { type: "string"; value: string } => ({ type: "string", value });
  const headers = {
    ":message-type": text(kind),
    [`:${kind}-type`]: text(name),
    ":content-type": text("application/json"),
  };
  return codec.encode({ headers, body: Buffer.from(JSON.stringify(payload)) });
}

/** One of Anthropic's events, as InvokeModel streams it. */
export function bedrockChunk(event: object): Uint8Array {
  return frame("chunk", { bytes: Buffer.from(JSON.stringify(event)).toString("base64"), p: "abcdefgh" });
}

function sendJson(response: ServerResponse, status: number, body: object, headers = {}): void {
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
}

/** In pieces that end in the middle of frames, and of their lengths. */
export function sendFrames(response: ServerResponse, frames: readonly Uint8Array[]): void {
  const bytes = Buffer.concat(frames);
  response.writeHead(200, { "content-type": "application/vnd.amazon.eventstream" }).write(bytes.subarray(0, 2));
  for (let at = 2; at < bytes.length; at += 61) response.write(bytes.subarray(at, at + 61));
  response.end();
}

function invokeFrames(asked: ProviderRequest): Uint8Array[] {
  const events = messageEvents(asked).map((event) => JSON.parse(event.slice(event.indexOf("{"))));
  const frames = events.filter(({ type }) => type !== "ping").map(bedrockChunk);
  const throttled = frame("throttlingException", { message: "Too many tokens" }, "exception");
  const broken: Record<string, Uint8Array[]> = {
    "error-first": [...frames.slice(0, 1), throttled],
    "error-late": [...frames.slice(0, 3), throttled],
    short: frames.slice(0, 3),
    garbled: [...frames.slice(0, 3), throttled.map((byte, at) => (at === 30 ? ~byte : byte))],
  };
  return broken[asked.model] ?? frames;
}

const CONVERSE_USAGE = { inputTokens: 10, cacheReadInputTokens: 3000, outputTokens: 40, totalTokens: 3050 };
const CONVERSE_FRAMES = [
  frame("messageStart", { role: "assistant" }),
  frame("contentBlockDelta", { contentBlockIndex: 0, delta: { text: ANSWER } }),
  frame("messageStop", { stopReason: "end_turn" }),
  frame("metadata", { usage: CONVERSE_USAGE }),
];

function answerAsBedrock(path: string, body: object, response: ServerResponse): void {
  const [, , id = "", action] = path.split("/");
  const asked = { ...body, model: decodeURIComponent(id) };
  const message = { role: "assistant", content: [{ text: ANSWER }] };
  if (asked.model === "down") sendJson(response, 503, { message: "Bedrock is unable to process your request." });
  else if (action === "count-tokens") sendJson(response, 200, { inputTokens: 3010 });
  else if (action === "converse") sendJson(response, 200, { output: { message }, usage: CONVERSE_USAGE });
  else if (action === "converse-stream") sendFrames(response, CONVERSE_FRAMES);
  else if (!("anthropic_version" in body)) sendJson(response, 200, { generation: ANSWER });
  else if (action === "invoke") sendJson(response, 200, messageReply(asked));
  else sendFrames(response, invokeFrames(asked));
}

function answerAsVertex(path: string, body: object, response: ServerResponse): void {
  const model = /models\/(.+):/.exec(path)?.[1] ?? "";
  if (model === "limited")
    sendJson(response, 429, [{ error: { code: 429, message: "Quota exceeded", status: "RESOURCE_EXHAUSTED" } }]);
  else if (model === "count-tokens") sendJson(response, 200, { input_tokens: 3010 });
  else answer("anthropic", "/v1/messages", { ...body, model }, response);
}

function answerAsOpenAi(path: string, body: object, response: ServerResponse): void {
  answer("openai", path.replace(/^.*\/openai(\/v1|\/deployments\/[^/]+)?/, ""), body as ProviderRequest, response);
}

/** Checked by another library than the one that signs. */
export function isSignedForBedrock({ method, url: path, headers }: IncomingMessage, body: string): boolean {
  const names = /SignedHeaders=([^,]+)/.exec(headers.authorization ?? "")?.[1]?.split(";") ?? [];
  const signed = Object.fromEntries(names.map((name) => [name, headers[name]]));
  const request = { service: "bedrock", region: AWS_REGION, method, path, body, headers: signed };
  const signer = new aws4.RequestSigner({ ...request, doNotModifyHeaders: true } as aws4.Request, AWS_KEYS);
  // Or it would sign for the present second.
  signer.datetime = `${headers["x-amz-date"]}`;
  return signer.authHeader() === headers.authorization && headers["x-amz-content-sha256"] === hash("sha256", body);
}

const hasBearer = ({ headers }: IncomingMessage): boolean => headers.authorization === `Bearer ${PROVIDER_KEY}`;
const auth = { token: PROVIDER_KEY };

const CLOUDS = {
  azure: {
    ...{ base: "", keys: { auth }, answer: answerAsOpenAi },
    hasKey: ({ headers }: IncomingMessage): boolean => headers["api-key"] === PROVIDER_KEY,
  },
  gemini: { base: "/v1beta/openai", keys: { auth }, answer: answerAsOpenAi, hasKey: hasBearer },
  bedrock: {
    base: "",
    keys: { region: AWS_REGION, auth: AWS_KEYS },
    answer: answerAsBedrock,
    hasKey: isSignedForBedrock,
  },
  vertex: { base: "/v1", keys: { ...VERTEX, auth }, answer: answerAsVertex, hasKey: hasBearer },
};

async function startCloud(provider: Cloud): Promise<MockCloud> {
  const cloud = CLOUDS[provider];
  const bodies: string[] = [];
  const upstream = await startUpstream(async (request, response) => {
    const body = await readText(request);
    bodies.push(body);
    if (!cloud.hasKey(request, body)) sendJson(response, 403, { message: "Bad key" });
    else if (request.method === "GET") sendJson(response, 200, { data: [{ id: "models/small" }] });
    else cloud.answer(request.url?.split("?")[0] ?? "", JSON.parse(body), response);
  });
  const connection = { ...upstream.connection, provider, url: upstream.url + cloud.base, ...cloud.keys };
  return { ...upstream, connection, bodies };
}

/** All four, and a connection to each under its provider's name, with these keys added. */
export async function startClouds(
  keys: object = {},
): Promise<{ clouds: Record<string, MockCloud>; connections: Record<string, object> }> {
  const started = await Promise.all(
    (Object.keys(CLOUDS) as Cloud[]).map(async (name) => [name, await startCloud(name)] as const),
  );
  return {
    clouds: Object.fromEntries(started),
    connections: Object.fromEntries(started.map(([name, { connection }]) => [name, { ...connection, ...keys }])),
  };
}

// Each SDK is given its credentials, since with none it would look for a metadata service.

const AS_CALLER = { accessKeyId: TOKEN, secretAccessKey: "unused" };

export function bedrockAt(baseURL: string, keys = AS_CALLER): AnthropicBedrock {
  const credentials = { awsAccessKey: keys.accessKeyId, awsSecretKey: keys.secretAccessKey };
  return new AnthropicBedrock({ baseURL, awsRegion: AWS_REGION, ...credentials, maxRetries: 0, logLevel: "off" });
}

export function bedrockRuntimeAt(endpoint: string): BedrockRuntimeClient {
  const fixed = { region: AWS_REGION, defaultsMode: "standard", maxAttempts: 1 } as const;
  return new BedrockRuntimeClient({ endpoint, credentials: { ...AS_CALLER }, ...fixed });
}

export function vertexAt(baseURL: string, token = TOKEN, where: Partial<typeof VERTEX> = {}): AnthropicVertex {
  const { project: projectId, region } = { ...VERTEX, ...where };
  const authClient = { getRequestHeaders: async () => new Headers({ authorization: `Bearer ${token}` }) } as never;
  return new AnthropicVertex({ baseURL, projectId, region, authClient, maxRetries: 0, logLevel: "off" });
}
