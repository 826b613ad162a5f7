import { Readable } from "node:stream";
import { z } from "zod";
import type { Trace } from "../../proto/trace.ts";
import type { Principal, Standing } from "../principal.ts";
import type { Transaction } from "../store/transaction.ts";

/** As a route's body or reply: a stream, in place of JSON. */
export const Bytes = z.instanceof(Readable, { error: "the request has no body; send the file as it" });
export const BYTES_TYPE = "application/octet-stream";

/** A request that has passed its route's checks. */
export interface Asked<Query = unknown, Body = unknown> {
  readonly principal: Principal;
  /** The one named by `?workspace=`, or else the principal's own. */
  readonly workspace: string;
  /** The same, except that an operator who names none sees all. */
  readonly scope: string | undefined;
  /** The path's `:name`. */
  readonly name: string;
  readonly ifRevision: string | undefined;
  readonly query: Query;
  readonly body: Body;
  readonly requestId: string;
  readonly client: string;
  readonly trace: Trace | undefined;
  /** Calls back if the client leaves before its answer. */
  onLeave(listener: () => void): void;
  /** One commit, in the principal's name. */
  change<T>(reason: string, edit: (transaction: Transaction) => T): Promise<T>;
}

/** One operation of the API. The server and the OpenAPI document are both made from these. */
export interface Route<Query = unknown, Body = unknown, Reply = unknown> {
  readonly id: string;
  readonly method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Below `/api/v1`. */
  readonly path: string;
  readonly summary: string;
  readonly needs: Standing;
  readonly query?: z.ZodType<Query>;
  readonly body?: z.ZodType<Body>;
  readonly maxBodyBytes?: number;
  /** With none, the answer is 204. */
  readonly reply?: z.ZodType<Reply>;
  readonly creates?: true;
  answer(asked: Asked<Query, Body>): NoInfer<Reply> | Promise<NoInfer<Reply>>;
}

export function route<Query, Body, Reply = void>(definition: Route<Query, Body, Reply>): Route {
  return definition;
}
