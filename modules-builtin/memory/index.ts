import { Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import { isJsonNumber } from "../../proto/json.ts";
import type { Json } from "../../proto/module/json.ts";
import { type MemoryState, Namespace, type PageRequest } from "./namespace.ts";

const RPC = "/pcx.memory.v1.Memory";
/** Writes that wait together share one flush. */
const CONCURRENCY = 1024;
export const MAX_WORDS = 32;

interface Keyed {
  readonly key: string;
  readonly ifRevision?: number;
}

export function createMemoryModule(state: MemoryState): Module {
  const byKey = { required: ["key"] };
  return new Module({
    id: "post-cortex.memory",
    version: "1.0.0",
    description: "Keeps JSON documents, each for the one who stored it.",
    proto: new URL("proto/memory.proto", import.meta.url),
    concurrency: CONCURRENCY,
  })
    .tool<Keyed & { value: Json }>(
      `${RPC}/Put`,
      { effect: Effect.WRITE, required: ["key", "value"] },
      async (ctx, { key, value, ifRevision }) => ({
        revision: await new Namespace(state, ctx).put(key, value, ifRevision),
      }),
    )
    .tool<Keyed>(`${RPC}/Get`, { ...byKey, effect: Effect.READ }, async (ctx, { key }) => {
      const document = await new Namespace(state, ctx).get(key);
      return document && { found: true, value: document.value, revision: document.revision };
    })
    .tool<Keyed>(`${RPC}/Delete`, { ...byKey, effect: Effect.WRITE }, (ctx, { key, ifRevision }) =>
      new Namespace(state, ctx).delete(key, ifRevision),
    )
    .tool<PageRequest>(`${RPC}/List`, { effect: Effect.READ }, (ctx, request) =>
      new Namespace(state, ctx).page(request, () => true),
    )
    .tool<PageRequest & { query: string }>(
      `${RPC}/Search`,
      { effect: Effect.READ, required: ["query"] },
      (ctx, request) => {
        const words = comparable(request.query).split(/\s+/).filter(Boolean);
        if (words.length === 0 || words.length > MAX_WORDS)
          throw new ModuleError("invalid", `memory.search: "query" takes 1 to ${MAX_WORDS} words`);
        return new Namespace(state, ctx).page(request, ({ key, value }) => {
          const text = comparable(`${key}\n${textOf(value)}`);
          return words.every((word) => text.includes(word));
        });
      },
    );
}

function comparable(text: string): string {
  return text.normalize("NFKC").toLowerCase();
}

/** The values within a document, without its field names or JSON's own marks. */
function textOf(value: Json): string {
  return value instanceof Object && !isJsonNumber(value)
    ? Object.values(value).map(textOf).join("\n")
    : String(value ?? "");
}
