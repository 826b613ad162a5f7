import { z } from "zod";
import { NamesQuery, pickPage } from "../../../proto/api/paging.ts";
import type { Documents, DocumentsByKind, Named } from "../../../proto/config/documents.ts";
import { requireOperatorForInsideRanges } from "../../core/resources/inside-ranges.ts";
import { checkNewIdentities } from "../../core/resources/issuers.ts";
import type { ResourceKind, ResourceRef } from "../../core/resources/resource.ts";
import { existing, requireFreeName, setDisabled } from "../../core/resources/resource.ts";
import type { Store } from "../../core/store/store.ts";
import type { Transaction } from "../../core/store/transaction.ts";
import { type Route, route } from "../route.ts";

export function listOf<T>(item: z.ZodType<T>): z.ZodType<{ items: T[] }> {
  return z.object({ items: z.array(item) });
}

export interface ResourceRoutes<K extends ResourceKind, View, New extends { name: string }, Patch> {
  readonly kind: K;
  readonly schemas: { view: z.ZodType<View>; create: z.ZodType<New>; patch: z.ZodType<Patch> };
  view(documents: Documents, document: DocumentsByKind[K]): View;
  put(transaction: Transaction, named: Named, spec: Omit<New, "name">, owner: "api"): void;
  update(transaction: Transaction, target: ResourceRef, patch: Patch): void;
  remove(transaction: Transaction, target: ResourceRef): void;
}

/** Connections and callers are read, made, changed, deleted and switched off in the same way. */
export function resourceRoutes<K extends ResourceKind, View, New extends { name: string }, Patch>(
  { documents, replica }: Store,
  resource: ResourceRoutes<K, View, New, Patch>,
): Route[] {
  const { kind, schemas } = resource;
  const all = `/${kind}s`;
  const one = `${all}/:name`;
  const read = (named: Named): View => resource.view(documents, existing(documents, kind, named));
  // Picks up changes that another host has just acknowledged. If the mesh is down, the replica answers as it is.
  const catchUp = (): Promise<void> => replica.catchUp().catch(() => {});

  const switchRoute = (verb: "disable" | "enable", summary: string): Route =>
    route({
      id: `${kind}.${verb}`,
      method: "POST",
      path: `${one}/${verb}`,
      summary,
      needs: "admin",
      reply: schemas.view,
      async answer(request) {
        await request.change(`${verb} ${kind} ${request.name}`, (transaction) =>
          setDisabled(transaction, kind, request, verb === "disable"),
        );
        return read(request);
      },
    });

  return [
    route({
      id: `${kind}.list`,
      method: "GET",
      path: all,
      summary: `List the ${kind}s`,
      needs: "person",
      query: NamesQuery,
      reply: listOf(schemas.view),
      async answer({ workspace, query }) {
        await catchUp();
        const page = pickPage(documents.list(kind, workspace), ({ name }) => name, query);
        return { items: page.map((document) => resource.view(documents, document)) };
      },
    }),
    route({
      id: `${kind}.get`,
      method: "GET",
      path: one,
      summary: `Show a ${kind}`,
      needs: "person",
      reply: schemas.view,
      answer: (request) => catchUp().then(() => read(request)),
    }),
    route({
      id: `${kind}.create`,
      method: "POST",
      path: all,
      summary: `Create a ${kind}`,
      needs: "admin",
      body: schemas.create,
      reply: schemas.view,
      creates: true,
      async answer({ workspace, body: { name, ...spec }, identity, change }) {
        await change(`create ${kind} ${name}`, (transaction) => {
          requireFreeName(transaction.documents, kind, { workspace, name });
          resource.put(transaction, { workspace, name }, spec, "api");
          requireOperatorForInsideRanges(transaction, identity, `${kind} ${name}`);
          checkNewIdentities(transaction, identity);
        });
        return read({ workspace, name });
      },
    }),
    route({
      id: `${kind}.update`,
      method: "PATCH",
      path: one,
      summary: `Change a ${kind}: the keys given replace the stored ones, and null removes one`,
      needs: "admin",
      body: schemas.patch,
      reply: schemas.view,
      async answer(request) {
        await request.change(`update ${kind} ${request.name}`, (transaction) => {
          resource.update(transaction, request, request.body);
          requireOperatorForInsideRanges(transaction, request.identity, `${kind} ${request.name}`);
          checkNewIdentities(transaction, request.identity);
        });
        return read(request);
      },
    }),
    route({
      id: `${kind}.delete`,
      method: "DELETE",
      path: one,
      summary: `Delete a ${kind}`,
      needs: "admin",
      answer: (request) =>
        request.change(`delete ${kind} ${request.name}`, (transaction) => resource.remove(transaction, request)),
    }),
    switchRoute("disable", `Refuse all use of a ${kind}, open streams included. Outlasts apply`),
    switchRoute("enable", `Undo the disabling of a ${kind}`),
  ];
}
