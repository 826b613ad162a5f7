import type { Context } from "../../bindings/typescript/index.ts";

export interface MemoryItem<T> {
  readonly key: string;
  readonly value: T;
  readonly revision: number;
}

export interface Paging {
  readonly after?: string;
  readonly limit?: number;
}

export interface MemoryPage<T> {
  readonly items: MemoryItem<T>[];
  readonly next?: string | undefined;
}

/** One kind of document that a built-in keeps in `memory`, below one prefix. Keys here are without that prefix. */
export class Collection<T> {
  readonly #ctx: Context;
  readonly #prefix: string;

  constructor(ctx: Context, ...prefix: string[]) {
    this.#ctx = ctx;
    this.#prefix = `${prefix.join("/")}/`;
  }

  async get(key: string): Promise<MemoryItem<T> | undefined> {
    const { found, value, revision } = await this.#ctx.host.call<MemoryItem<T> & { found: boolean }>("memory.get", {
      key: this.#prefix + key,
    });
    return found ? { key, value, revision } : undefined;
  }

  async put(key: string, value: T, ifRevision?: number): Promise<number> {
    return (
      await this.#ctx.host.call<{ revision: number }>("memory.put", { key: this.#prefix + key, value, ifRevision })
    ).revision;
  }

  async delete(key: string): Promise<void> {
    await this.#ctx.host.call("memory.delete", { key: this.#prefix + key });
  }

  /** With a query, only those that hold all its words. */
  async page({ after, limit }: Paging, query?: string): Promise<MemoryPage<T>> {
    const prefix = this.#prefix;
    const request = { prefix, after: after && prefix + after, limit, query };
    const { documents, next } = await this.#ctx.host.call<{ documents: MemoryItem<T>[]; next?: string }>(
      query === undefined ? "memory.list" : "memory.search",
      request,
    );
    return {
      items: documents.map((document) => ({ ...document, key: document.key.slice(prefix.length) })),
      next: next?.slice(prefix.length),
    };
  }
}
