import type { NamesQuery } from "../proto/api/paging.ts";
import type { Transport } from "./transport.ts";

/** What connections and callers have in common. */
export interface Resource<View, New, Patch> {
  list(query?: NamesQuery): Promise<View[]>;
  get(name: string): Promise<View>;
  create(spec: New): Promise<View>;
  /** With `ifRevision`, fails as `conflict` if it has changed since that revision was read. */
  update(name: string, patch: Patch, options?: { ifRevision?: string }): Promise<View>;
  delete(name: string): Promise<void>;
  disable(name: string): Promise<View>;
  enable(name: string): Promise<View>;
}

export function resource<View, New, Patch>({ send, list }: Transport, path: string): Resource<View, New, Patch> {
  const one = (name: string): string => `${path}/${encodeURIComponent(name)}`;
  return {
    list: (query) => list(path, query),
    get: (name) => send("GET", one(name)),
    create: (body) => send("POST", path, { body }),
    update: (name, body, options) => send("PATCH", one(name), { body, ...options }),
    delete: (name) => send("DELETE", one(name)),
    disable: (name) => send("POST", `${one(name)}/disable`),
    enable: (name) => send("POST", `${one(name)}/enable`),
  };
}
