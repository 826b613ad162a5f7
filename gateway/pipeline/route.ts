import { PcxError } from "../../proto/failure.ts";
import { type Fault, invalid } from "../http/fault.ts";
import { headerValue } from "../http/headers.ts";
import { splitTarget } from "../http/query.ts";
import type { InboundRequest } from "../http/request.ts";
import { parseAbsoluteTarget } from "../http/target.ts";
import { holdsToken, withoutToken } from "../http/token.ts";
import type { Permit } from "../policy/decision.ts";
import type { InterceptedOrigin } from "../policy/intercepted-origin.ts";
import { loggedPath } from "../telemetry/records.ts";
import type { RequestContext } from "./context.ts";

const PREFIX = "/c/";
const MAX_NAME_LENGTH = 100;

/** Where a request asks to go. */
export type Route = { readonly path: string; query: string | undefined } & (
  | {
      readonly kind: "connection" | "mail";
      readonly connection: string;
      /** What stands for the connection's URL in the caller's path: `/c/NAME`, or nothing. */
      readonly prefix: string;
      /** The caller used the upstream's own URL, and may know nothing of pcx. */
      readonly isIntercepted?: true;
    }
  | { readonly kind: "host" | "tunnel"; readonly origin: URL }
  /** A CONNECT whose requests the gateway will read. */
  | { readonly kind: "intercept"; readonly intercepted: InterceptedOrigin }
  /** One to an intercepted origin that can be given neither to a connection nor to its host. */
  | { readonly kind: "refused"; readonly origin: URL; readonly fault: Fault }
  /** The one API over all model providers. */
  | { readonly kind: "models" }
  /** One of pcx's own requests that no rule decides. `onBehalfOf` names a connection, for the log alone. */
  | { readonly kind: "direct"; readonly permit: Permit; readonly onBehalfOf?: string | undefined }
);

/** Reads a request's target. It throws if the target is invalid. */
export type Router = (request: InboundRequest) => Route;

/** For a target that is a path below the connection's URL. */
export function toConnection(connection: string, kind: "connection" | "mail" = "connection"): Router {
  return ({ target }) => {
    const [path, query] = splitTarget(target);
    return { kind, path, query, connection, prefix: "" };
  };
}

export const toHost: Router = ({ target }) => ({ kind: "host", ...parseAbsoluteTarget(target) });

export const toModels: Router = ({ target }) => ({ kind: "models", path: splitTarget(target)[0], query: undefined });

/** The routes of the gateway's port, other than the proxy's. `namedByKey` is the NAME of a key `TOKEN@NAME`, which has every path. */
export function byTarget(request: InboundRequest, namedByKey?: string): Route {
  const { target } = request;
  if (namedByKey === undefined && target.startsWith("/v1/")) return toModels(request);

  const [fullPath, query] = splitTarget(target);
  const slash = fullPath.indexOf("/", PREFIX.length);
  const firstSteps = slash < 0 ? fullPath : fullPath.slice(0, slash);
  const namedByPath = firstSteps.startsWith(PREFIX) ? firstSteps.slice(PREFIX.length) : undefined;
  const connection = namedByKey ?? namedByPath;
  if (!connection || connection.length > MAX_NAME_LENGTH) {
    const advice = "use the path /c/CONNECTION/…, or the key TOKEN@CONNECTION";
    throw new PcxError("invalid", `the request names no connection; ${advice}`);
  }
  const prefix = connection === namedByPath ? firstSteps : "";
  return { kind: "connection", path: fullPath.slice(prefix.length), query, connection, prefix };
}

/** Stage: works out where the request is going, and refuses one that an upstream could read otherwise. */
export function route(context: RequestContext): Fault | undefined {
  const { request, record, options } = context;
  const { token, router = byTarget } = options;
  const ambiguity = ambiguityIn(request, token);
  if (ambiguity) return ambiguity;
  const found = router(request);
  if (token !== undefined) found.query = withoutToken(found.query, token);
  context.route = found;
  record.connection = found.kind === "direct" ? found.onBehalfOf : context.connectionName;
  if (found.kind === "intercept" || (found.kind === "connection" && found.isIntercepted)) record.intercepted = true;
  if (request.method !== "CONNECT" && found.kind !== "mail" && !options.hidesPath)
    record.path = loggedPath(found.path, found.query);
  return undefined;
}

function ambiguityIn({ target, headers }: InboundRequest, token: string | undefined): Fault | undefined {
  // An upstream would drop all that follows it, after the rules had matched the whole.
  if (target.includes("#")) return invalid("the request's URL holds a #; leave the fragment out, or write it as %23");
  if (token !== undefined && holdsToken(target, token) && holdsToken(splitTarget(target)[0], token))
    return invalid("the request's path holds its pcx token, which is never sent upstream; remove it");
  const coding = headerValue(headers, "transfer-encoding");
  if (coding === undefined || coding.toLowerCase() === "chunked") return undefined;
  return invalid("the request's Transfer-Encoding is not plain chunked; use Content-Encoding to compress a body");
}
