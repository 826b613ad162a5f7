import { hash } from "node:crypto";
import { idempotencyHeadersOf } from "../../proto/config/idempotency.ts";
import { firstHeaderValue } from "../http/headers.ts";
import type { RequestContext } from "./context.ts";

/** Stage: gives the upstream the request's idempotency key, in each header for one that the sender has not set itself. */
export function addIdempotencyKey({ options, permit, request, headers }: RequestContext): undefined {
  const { idempotencyKey } = options;
  if (idempotencyKey === undefined || !permit.connection) return;
  if (request.method === "GET" || request.method === "HEAD") return;
  for (const name of idempotencyHeadersOf(permit.connection.document))
    if (firstHeaderValue(headers, name.toLowerCase()) === undefined) headers.push(name, uuidOf(idempotencyKey));
}

/** Many APIs take only a UUID, and some only one of version 4. */
function uuidOf(key: string): string {
  return hash("sha256", key).replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, "$1-$2-4$3-8$4-$5");
}
