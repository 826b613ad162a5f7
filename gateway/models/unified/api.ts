import { PcxError } from "../../../proto/failure.ts";
import { QUALIFIED_MODEL } from "../../../proto/models/spec.ts";
import { denied, invalid } from "../../http/fault.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import { type Outcome, TAKEN } from "../../pipeline/stage.ts";
import { withRequestBody } from "../request-body.ts";
import { Attempt } from "./attempt.ts";
import { listModels, providersOf } from "./listing.ts";
import type { UnifiedDeps } from "./provider-request.ts";
import { type ModelTarget, targetsOf } from "./targets.ts";
import type { Operation } from "./translate.ts";

/** Its bytes, what is parsed from them, and the text and bytes of its translation. */
const BODY_WEIGHT = 4;

const OPERATIONS: ReadonlyMap<string, Operation | "list"> = new Map([
  ["POST /v1/chat/completions", "chat"],
  ["POST /v1/embeddings", "embed"],
  ["GET /v1/models", "list"],
]);

/** One API over all providers, in the shape of OpenAI's. */
export function serveUnifiedApi(parent: RequestContext, deps: UnifiedDeps): Outcome | Promise<Outcome> {
  const operation = OPERATIONS.get(`${parent.request.method} ${parent.route.path.replace(/\/$/, "")}`);
  if (operation === undefined) {
    const known = [...OPERATIONS.keys()].join(", ");
    return invalid(`the request names no connection, and is none of ${known}; use the path /c/CONNECTION/…`);
  }
  if (operation === "list") return listModels(parent, deps).then(() => TAKEN);

  parent.body = parent.request.takeBody();
  if (parent.options.isDryRun && parent.body === null) return tryAnyModel(parent, operation, deps);
  return withRequestBody(parent, deps.bodies, BODY_WEIGHT, ({ fields, unreadable }) => {
    if (!fields) return invalid(`the request cannot be read: ${unreadable}`);
    new Attempt(deps, { parent, operation, ...targetsFor(fields.model, parent, deps) }, fields, []).start();
    return TAKEN;
  });
}

function targetsFor(
  name: unknown,
  { principal }: RequestContext,
  { documents }: UnifiedDeps,
): { alias: string | undefined; targets: ModelTarget[] } {
  if (typeof name !== "string")
    throw new PcxError("invalid", "the request has no model; give CONNECTION/MODEL or an alias");
  const alias = name.includes("/") ? undefined : documents.get("alias", principal.workspace, name);
  if (!alias && !QUALIFIED_MODEL.test(name)) {
    const why = `the model ${JSON.stringify(name.slice(0, 200))} is neither CONNECTION/MODEL nor an alias`;
    throw new PcxError("invalid", `${why}; GET /v1/models lists those that you can use`);
  }
  const targets = targetsOf(principal.rules, alias?.name, alias?.targets ?? [name]);
  // With none that it may use, the first is tried for its refusal.
  const usable = targets.filter((target) => target.isUsable);
  return { alias: alias?.name, targets: usable.length > 0 ? usable : targets.slice(0, 1) };
}

/** A dry run that names no model asks whether any of the caller's providers would take a call. */
function tryAnyModel(parent: RequestContext, operation: Operation, deps: UnifiedDeps): Outcome {
  const { principal } = parent;
  const { models } = principal.rules;
  const targets = providersOf(principal, deps).map(({ name }) => ({
    connection: name,
    model: "",
    models,
    isUsable: true,
  }));
  if (targets.length === 0)
    return denied("connections", `caller ${principal.caller} has no provider; add one to its connections`);
  new Attempt(deps, { parent, operation, alias: undefined, targets }, {}, []).start();
  return TAKEN;
}
