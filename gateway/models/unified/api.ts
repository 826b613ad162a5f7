import { denied, invalid } from "../../http/fault.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import { type Outcome, TAKEN } from "../../pipeline/stage.ts";
import { readRequestBody, withRequestBody } from "../request-body.ts";
import { loadAwsCodec } from "../wire/aws-events.ts";
import { Attempt } from "./attempt.ts";
import { callOf } from "./call.ts";
import { listModels, providersOf } from "./listing.ts";
import { type Entry, entryAt, OPERATIONS } from "./operations.ts";
import { planFor } from "./plan.ts";
import type { UnifiedDeps } from "./provider-request.ts";
import { operationAt } from "./providers.ts";

/** Its bytes, what is parsed from them, and the text and bytes of its translation. */
const BODY_WEIGHT = 4;

const KNOWN = [...Object.values(OPERATIONS).map(({ path }) => `POST /v1${path}`), "GET /v1/models"].join(", ");
const UNKNOWN = invalid(`the request names no connection, and is none of ${KNOWN}; use the path /c/CONNECTION/…`);
/** On this status alone, Codex gives up its WebSocket at once. */
const NO_WEBSOCKET = { ...invalid("the one API has no WebSocket; use POST /v1/responses"), status: 426 };

/** One API over all providers, in the shapes of OpenAI's and Anthropic's. */
export function serveUnifiedApi(parent: RequestContext, deps: UnifiedDeps): Outcome | Promise<Outcome> {
  const { method, wantsWebSocket, headers } = parent.request;
  const path = parent.route.path.replace(/\/$/, "");
  if (wantsWebSocket && path === "/v1/responses") return NO_WEBSOCKET;
  if (method === "GET" && path === "/v1/models") return listModels(parent, deps).then(() => TAKEN);
  const entry = method === "POST" ? entryAt(path) : undefined;
  if (!entry) return UNKNOWN;
  const loading = entry.cloud === "bedrock" && loadAwsCodec();
  if (loading) return loading.then(() => (parent.finished ? undefined : serveUnifiedApi(parent, deps)));

  parent.body = parent.request.takeBody();
  if (parent.options.isDryRun && parent.body === null) return tryAnyModel(parent, entry, deps);
  return withRequestBody(parent, deps.bodies, BODY_WEIGHT, (body) => {
    const call = callOf(entry, body, headers);
    new Attempt(deps, { parent, entry, ...planFor(call, parent, deps) }, call, []).start();
    return TAKEN;
  });
}

/** A dry run that names no model asks whether any of the caller's providers would take a call. */
function tryAnyModel(parent: RequestContext, { operation }: Entry, deps: UnifiedDeps): Outcome {
  const { principal } = parent;
  const { models } = principal.rules;
  const targets = providersOf(principal, deps)
    .filter(({ provider }) => provider && operationAt(provider, operation))
    .map(({ name }, rank) => ({ connection: name, model: "", models, isUsable: true, rank, weight: 1 }));
  if (targets.length === 0)
    return denied("connections", `caller ${principal.caller} has no provider for this API; add one to its connections`);
  const entry = { operation };
  const call = callOf(entry, readRequestBody(Buffer.from("{}")), []);
  new Attempt(deps, { parent, entry, alias: undefined, targets }, call, []).start();
  return TAKEN;
}
