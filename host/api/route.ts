import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { z } from "zod";
import type { Identity } from "../../access/directory.ts";
import type { Trace } from "../../proto/telemetry/trace.ts";
import type { AccessLevel } from "../core/auth/identity.ts";
import type { Transaction } from "../core/store/transaction.ts";

/** As a route's body or reply: a stream, in place of JSON. */
export const Bytes = z.instanceof(Readable, { error: "the request has no body; send the file as it" });
export const BYTES_TYPE = "application/octet-stream";

/** A request that has passed its route's checks. */
export interface RouteRequest<Query = unknown, Body = unknown> {
  readonly identity: Identity;
  /** Whether a cookie showed who asks, and not a token. */
  readonly bySession: boolean;
  /** The one named by `?workspace=`, or else the principal's own. */
  readonly workspace: string;
  /** The same, except that an operator who names none sees all. */
  readonly scope: string | undefined;
  /** The path's one parameter, such as `:name` or `:id`. */
  readonly name: string;
  readonly ifRevision: string | undefined;
  readonly query: Query;
  readonly body: Body;
  readonly requestId: string;
  readonly client: string;
  readonly trace: Trace | undefined;
  /** This listener, as the client named it. */
  readonly origin: string;
  /** Calls back if the client leaves before its answer. */
  onLeave(listener: () => void): void;
  /** One commit, in the principal's name. */
  change<T>(reason: string, edit: (transaction: Transaction) => T): Promise<T>;
}

/** One operation of the API. The server and the OpenAPI document are both made from these. */
interface Operation<Query, Body, Reply> {
  /** As the typed client names it, with the subject in the singular. */
  readonly id: string;
  readonly method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Below `/api/v1`. */
  readonly path: string;
  readonly summary: string;
  readonly query?: z.ZodType<Query>;
  readonly body?: z.ZodType<Body>;
  readonly maxBodyBytes?: number;
  /** With none, the answer is 204. */
  readonly reply?: z.ZodType<Reply>;
  readonly creates?: true;
  readonly redirects?: true;
}

export interface Route<Query = unknown, Body = unknown, Reply = unknown> extends Operation<Query, Body, Reply> {
  readonly needs: AccessLevel;
  answer(request: RouteRequest<Query, Body>): NoInfer<Reply> | Promise<NoInfer<Reply>>;
}

export function route<Query, Body, Reply = void>(definition: Route<Query, Body, Reply>): Route {
  return definition;
}

/** An operation that comes before anyone is known: those of signing in. */
export interface OpenRoute<Query = unknown, Body = unknown, Reply = unknown> extends Operation<Query, Body, Reply> {
  readonly needs?: undefined;
  answer(
    sent: { readonly query: Query; readonly body: Body; readonly workspace: string | undefined },
    reply: FastifyReply,
  ): NoInfer<Reply> | Promise<NoInfer<Reply>>;
}

export function openRoute<Query, Body, Reply = void>(definition: OpenRoute<Query, Body, Reply>): OpenRoute {
  return definition;
}
