/** Model providers on loopback, each in its own documented wire format. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { text as readText } from "node:stream/consumers";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { expect } from "vitest";
import type { Client, LogRecord } from "../client/index.ts";
import { readRecords, TOKEN } from "./pcx.ts";
import {
  chatEvents,
  chatReply,
  ERRORS,
  messageEvents,
  messageReply,
  type Provider,
  responseEvents,
  responseReply,
} from "./provider-wire.ts";
import { startUpstream, type Upstream } from "./upstream.ts";

export const PROVIDER_KEY = "sk-provider-0123456789abcdef";

const BASE_PATHS = { openai: "/v1", anthropic: "", openrouter: "/api/v1", zai: "/api/paas/v4" };
/** The role and the first delta; for Anthropic, also a ping and a block's start. */
const EVENTS_TO_FIRST_DELTA = { openai: 2, anthropic: 4, openrouter: 3, zai: 1 };

export interface ProviderRequest {
  readonly model: string;
  readonly stream?: boolean;
  readonly stream_options?: { readonly include_usage?: boolean };
  readonly tools?: unknown;
  readonly input?: string[];
  readonly [key: string]: unknown;
}

export interface MockProvider extends Omit<Upstream, "connection"> {
  readonly connection: object;
  /** Each POST's body as it arrived, and parsed. */
  readonly bodies: string[];
  readonly requests: ProviderRequest[];
}

function send(response: ServerResponse, status: number, body: object | string, headers = {}): void {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(text);
}

function stream(provider: Provider, model: string, events: string[], response: ServerResponse): void {
  const start = events.slice(0, EVENTS_TO_FIRST_DELTA[provider]).join("");
  const error = `${provider === "anthropic" ? "event: error\n" : ""}data: ${JSON.stringify(ERRORS[provider].down[1])}\n\n`;
  const broken: Record<string, string> = {
    "error-late": start + error,
    "error-first": (provider === "zai" ? "" : events[0]) + error,
    short: start,
    garbled: `${start}data: {"choices":\n\n${events.at(-1)}`,
  };
  response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" });
  if (model === "endless") response.write(start);
  else if (model === "cut") response.write(`${start}data: {"id`, () => response.destroy());
  else {
    // In pieces that end in the middle of events, and of characters.
    const bytes = Buffer.from(broken[model] ?? events.join(""));
    for (let at = 0; at < bytes.length; at += 61) response.write(bytes.subarray(at, at + 61));
    response.end();
  }
}

export function answer(provider: Provider, path: string, asked: ProviderRequest, response: ServerResponse): void {
  const { model } = asked;
  const [status, error] = ERRORS[provider][model as "down"] ?? [];
  const api = {
    "/chat/completions": provider !== "anthropic" && ([chatReply, chatEvents] as const),
    "/responses": provider === "openai" && ([responseReply, responseEvents] as const),
    "/v1/messages": provider === "anthropic" && ([messageReply, messageEvents] as const),
  }[path];
  if (status && error) send(response, status, error, model === "limited" ? { "retry-after": "0" } : {});
  else if (path === "/v1/messages/count_tokens") send(response, 200, { input_tokens: 3010 });
  else if (path === "/embeddings") {
    const data = (asked.input ?? []).map((text, index) => ({
      object: "embedding",
      index,
      embedding: [text.length, 0.5],
    }));
    send(response, 200, { object: "list", model, data, usage: { prompt_tokens: 8, total_tokens: 8 } });
  } else if (!api) send(response, 200, { path });
  else if (model === "silent") return;
  else if (asked.stream) stream(provider, model, api[1](asked, provider), response);
  else if (model === "garbled") send(response, 200, '{"choices":');
  else if (model === "error-late") send(response, 200, ERRORS[provider].down[1]);
  else send(response, 200, api[0](asked, provider));
}

/**
 * Answers `ANSWER`, or calls two tools if it is given any. A model's name can ask for a failure: `limited`, `broke`,
 * `down`, `picky`, `silent`, `garbled` or `error-late`; and for a stream `error-first`, `short`, `cut` or `endless`.
 */
export async function startProvider(provider: Provider): Promise<MockProvider> {
  const base = BASE_PATHS[provider];
  const bodies: string[] = [];
  const requests: ProviderRequest[] = [];
  const hasKey = ({ headers }: IncomingMessage): boolean =>
    provider === "anthropic"
      ? headers["x-api-key"] === PROVIDER_KEY && headers["anthropic-version"] !== undefined
      : headers.authorization === `Bearer ${PROVIDER_KEY}`;
  const upstream = await startUpstream(async (request, response) => {
    const body = await readText(request);
    const path = (request.url ?? "").slice(base.length).replace(/^\/deployments\/\w+|\?.*/g, "");
    if (!hasKey(request)) return send(response, 401, { error: { type: "authentication_error", message: "Bad key" } });
    if (request.method === "GET") return send(response, 200, { data: [{ id: "small" }, { id: "large" }] });
    bodies.push(body);
    requests.push(body.startsWith("{") ? JSON.parse(body) : {});
    return answer(provider, path, requests.at(-1) as ProviderRequest, response);
  });
  const connection = { ...upstream.connection, provider, url: upstream.url + base, auth: { token: PROVIDER_KEY } };
  return { ...upstream, connection, bodies, requests };
}

/** The official clients, with only a base URL and a pcx token. They do not retry unless told to. */
export function openAiAt(baseURL: string, apiKey = TOKEN, maxRetries = 0): OpenAI {
  return new OpenAI({ baseURL, apiKey, maxRetries, logLevel: "off" });
}

export function anthropicAt(baseURL: string, apiKey = TOKEN, maxRetries = 0): Anthropic {
  return new Anthropic({ baseURL, apiKey, authToken: null, maxRetries, logLevel: "off" });
}

/** All four, and a connection to each under its provider's name, with these keys added. */
export async function startProviders(
  keys: object = {},
): Promise<{ mocks: Record<Provider, MockProvider>; connections: Record<Provider, object> }> {
  const names = Object.keys(BASE_PATHS) as Provider[];
  const started = await Promise.all(names.map(startProvider));
  const byName = <T>(valueOfMock: (mock: MockProvider) => T): Record<Provider, T> =>
    Object.fromEntries(started.map((mock, at) => [names[at], valueOfMock(mock)]));
  return { mocks: byName((mock) => mock), connections: byName(({ connection }) => ({ ...connection, ...keys })) };
}

export const WEATHER = { type: "function", function: { name: "weather", parameters: { type: "object" } } } as const;
export const TWO_CALLS = ["Oslo", "Lima"].map((city, at) => ({
  id: `call_${at + 1}`,
  function: { name: "weather", arguments: JSON.stringify({ city }) },
}));

export async function allOf<T>(streaming: PromiseLike<AsyncIterable<T>>): Promise<T[]> {
  const items: T[] = [];
  for await (const item of await streaming) items.push(item);
  return items;
}

/** The usage records, oldest first, once there are exactly so many. */
export async function usageOf(owner: Client, count: number): Promise<LogRecord[]> {
  await expect.poll(() => readRecords(owner, { usage: true })).toHaveLength(count);
  return readRecords(owner, { usage: true });
}
