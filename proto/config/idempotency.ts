import type { ConnectionShape } from "./connection.ts";
import { WEBHOOK_ID_HEADER } from "./standard-webhooks.ts";

/** The headers by which a connection's upstream knows a request that it has seen before. */
export function idempotencyHeadersOf({
  idempotencyHeader,
  auth,
}: Pick<ConnectionShape, "idempotencyHeader" | "auth">): string[] {
  const named = idempotencyHeader === undefined ? [] : [idempotencyHeader];
  return auth?.type === "standard-webhooks" ? [...named, WEBHOOK_ID_HEADER] : named;
}
