import { type Context, Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { type HttpPort, retryAfterIn } from "../../proto/module/http-port.ts";
import { answerOf, type ChatRequest, type Choice, completionRequestOf } from "./chat.ts";

/** High enough that the gateway's own limits always apply first. */
const CONCURRENCY = 20_000;

interface EmbedRequest {
  readonly model: string;
  readonly input: readonly string[];
  readonly dimensions?: number;
}

/** The parts of the one API's replies that the tools read. */
interface Reply {
  readonly choices?: readonly Choice[];
  readonly data: readonly { id: string; index: number; embedding: number[] }[];
  readonly errors?: readonly string[];
  readonly error?: { readonly message: string };
  readonly usage: {
    readonly prompt_tokens: number;
    readonly completion_tokens: number;
    readonly prompt_tokens_details: { readonly cached_tokens: number; readonly cache_write_tokens: number };
    readonly cost: number | null;
  };
}

function usageOf({ usage }: Reply): object {
  const { cached_tokens: cachedTokens, cache_write_tokens: cacheWriteTokens } = usage.prompt_tokens_details;
  const inputTokens = usage.prompt_tokens - cachedTokens - cacheWriteTokens;
  return {
    inputTokens,
    cachedTokens,
    cacheWriteTokens,
    outputTokens: usage.completion_tokens,
    cost: usage.cost ?? undefined,
  };
}

export function createModelsModule(port: HttpPort): Module {
  async function ask(ctx: Context, target: string, request?: object): Promise<[Reply, model: string]> {
    const body = request && Buffer.from(stringifyJson(request));
    const { record, reply } = await port.send(ctx, {
      api: "models",
      method: body ? "POST" : "GET",
      target,
      headers: [],
      body,
    });
    const { connection, address, verdict, rule, status, code = "internal", detail = "" } = record;
    const fields = { connection, address, verdict, rule, status };
    if (!reply) {
      ctx.log.warn(detail, fields);
      throw new ModuleError(code, detail);
    }
    const answer: Reply = parseJson(reply.body.toString());
    const model = decodeURI(reply.headers.find(([name]) => name === "pcx-model")?.[1] ?? "");
    ctx.log(`${model || connection || target} answered ${status}`, { ...fields, ...retryAfterIn(reply.headers) });
    if (status < 300) return [answer, model];
    const kind = status === 429 ? "rate_limited" : status === 400 ? "invalid" : "upstream_failed";
    throw new ModuleError(kind, answer.error?.message ?? `the provider answered ${status}`);
  }

  async function chat(ctx: Context, request: ChatRequest): Promise<object> {
    const [reply, model] = await ask(ctx, "/v1/chat/completions", completionRequestOf(request));
    return { ...answerOf(reply.choices?.[0], request), model, usage: usageOf(reply) };
  }

  async function embed(ctx: Context, request: EmbedRequest): Promise<object> {
    const [reply, model] = await ask(ctx, "/v1/embeddings", request);
    if (reply.data.length !== request.input.length)
      throw new ModuleError(
        "upstream_failed",
        `${model} gave ${reply.data.length} vectors for ${request.input.length} texts`,
      );
    const embeddings = reply.data.toSorted((a, b) => a.index - b.index).map(({ embedding }) => ({ values: embedding }));
    return { embeddings, model, usage: usageOf(reply) };
  }

  async function list(ctx: Context): Promise<object> {
    const [{ data, errors }] = await ask(ctx, "/v1/models");
    return { models: data.map(({ id }) => id), errors };
  }

  return new Module({
    id: "post-cortex.models",
    version: "1.0.0",
    description: "Asks the model providers, all in one shape.",
    proto: new URL("proto/models.proto", import.meta.url),
    grants: { network: ["*"] },
    concurrency: CONCURRENCY,
  })
    .tool("/pcx.models.v1.Models/Chat", { effect: Effect.EXTERNAL, reach: ["model"] }, chat)
    .tool("/pcx.models.v1.Models/Embed", { effect: Effect.EXTERNAL, reach: ["model"] }, embed)
    .tool("/pcx.models.v1.Models/List", { effect: Effect.EXTERNAL }, list);
}
