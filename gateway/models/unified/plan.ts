/** Which models a call may go to, and in what order. */
import { PcxError } from "../../../proto/failure.ts";
import { QUALIFIED_MODEL } from "../../../proto/models/spec.ts";
import { denied, FaultError } from "../../http/fault.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import type { Principal } from "../../policy/principal.ts";
import { RequestState, uploadsIn } from "../state/request-state.ts";
import { STAMP } from "../state/stamps.ts";
import { HOW_TO_ALLOW, mayFetch } from "../stored-objects.ts";
import { type Call, isRelayed } from "./call.ts";
import { OPERATIONS, type Operation } from "./operations.ts";
import type { UnifiedDeps } from "./provider-request.ts";
import { operationAt, PROVIDER_APIS } from "./providers.ts";
import { conversationOf, inOrder } from "./spread.ts";
import { type ModelTarget, targetsOf, withFirst } from "./targets.ts";

export interface Plan {
  readonly alias: string | undefined;
  readonly targets: readonly ModelTarget[];
  readonly state?: RequestState | undefined;
  /** A later turn could go to Claude on another connection. */
  readonly hasRivals?: boolean;
}

const quoted = (text: string): string => text.slice(0, 200);

export function planFor(call: Call, { principal, request }: RequestContext, deps: UnifiedDeps): Plan {
  const { workspace, rules } = principal;
  const name = call.fields.model;
  if (typeof name !== "string")
    throw new PcxError("invalid", "the request has no model; give CONNECTION/MODEL or an alias");
  const alias = name.includes("/") ? undefined : deps.documents.get("alias", workspace, name);
  if (!alias && !QUALIFIED_MODEL.test(name)) {
    const why = `the model ${JSON.stringify(quoted(name))} is neither CONNECTION/MODEL nor an alias`;
    throw new PcxError("invalid", `${why}; GET /v1/models lists those that you can use`);
  }
  const all = targetsOf(rules, alias?.name, alias ?? { targets: [name] });
  const usable = all.filter((target) => target.isUsable);
  // With none that it may use, the first is tried for its refusal.
  if (usable.length === 0) return { alias: alias?.name, targets: all.slice(0, 1) };

  const servedBy = ({ connection }: ModelTarget): Operation | undefined => {
    const provider = deps.documents.get("connection", workspace, connection)?.provider;
    return provider ? operationAt(provider, call.operation) : call.operation;
  };
  const able = usable.filter(servedBy);
  if (able.length === 0) throw noneSpeaks(name, call.operation);
  const rivals = new Set(able.filter((each) => servedBy(each) === "messages").map(({ connection }) => connection));

  const state = stateOf(call, principal, deps);
  const spread = alias?.ranks ? inOrder(able, conversationOf(call.fields, request.headers)) : able;
  const stateful = state ? byState(spread, state, call) : spread;
  const objects = state && isRelayed(call.operation) ? [...state.unsealed] : uploadsIn(call.fields);
  const placed = objects.length > 0 ? whereReadable(stateful, objects, principal, deps) : stateful;
  return { alias: alias?.name, targets: deps.fallbacks.rested(workspace, placed), state, hasRivals: rivals.size > 1 };
}

function noneSpeaks(name: string, operation: Operation): PcxError {
  const able = Object.entries(PROVIDER_APIS).flatMap(([each, { speaks }]) => (speaks.includes(operation) ? each : []));
  const why = `${name} has no model whose provider speaks /v1${OPERATIONS[operation].path}`;
  return new PcxError("invalid", `${why}; name one at ${able.join(", ")}, or use /v1/chat/completions`);
}

function stateOf(
  { operation, fields, source }: Call,
  principal: Principal,
  deps: UnifiedDeps,
): RequestState | undefined {
  if (!isRelayed(operation) && !source.json.includes(STAMP)) return undefined;
  return new RequestState(fields, (id) => deps.ids.open(principal, id));
}

function byState(targets: readonly ModelTarget[], state: RequestState, { fields }: Call): readonly ModelTarget[] {
  const [maker, second] = state.makers;
  if (second !== undefined) {
    const why = `the request holds state from both connection ${maker} and connection ${second}`;
    throw new PcxError("invalid", `${why}, and neither can read the other's; start a new conversation`);
  }
  const kept = maker === undefined ? targets : targets.filter(({ connection }) => connection === maker);
  if (kept.length === 0) {
    const why = `the request depends on state at connection ${maker}, where ${fields.model} has no model for this call`;
    throw new PcxError("invalid", `${why}; name a model of ${maker}, or start a new conversation`);
  }
  const thinker = [...state.thinkers].at(-1);
  return withFirst(kept, ({ connection, model }) => (maker ? model === state.model : connection === thinker));
}

/**
 * An id that pcx did not seal may be anyone's, so it passes only for a caller that could fetch the object anyway, with
 * nobody asked. The rules that allow that also say which connection has it.
 */
function whereReadable(
  targets: readonly ModelTarget[],
  objects: readonly string[],
  { workspace, rules }: Principal,
  { documents }: UnifiedDeps,
): ModelTarget[] {
  const readable = [...new Set(targets.map(({ connection }) => connection))].filter((name) => {
    const connection = documents.get("connection", workspace, name);
    return connection && objects.every((object) => mayFetch(rules, connection, object));
  });
  const why = `the request names ${quoted(objects[0] as string)}, which no reply of the one API gave to this caller`;
  if (readable.length === 0) throw new FaultError(denied("state", `${why}; ${HOW_TO_ALLOW}`));
  if (readable.length > 1)
    throw new PcxError("invalid", `${why}, and may be at ${readable.join(" or ")}; give the model as CONNECTION/MODEL`);
  return targets.filter(({ connection }) => connection === readable[0]);
}
