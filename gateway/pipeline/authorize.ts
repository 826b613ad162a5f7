import type { Fault } from "../http/fault.ts";
import { methodsOf } from "../http/methods.ts";
import type { Decision } from "../policy/decision.ts";
import type { RequestContext } from "./context.ts";
import type { StageDeps } from "./stage.ts";

/** Stage: sets the request's permit, or refuses it. The address guard still has its say, when a socket is dialled. */
export function authorize(context: RequestContext, deps: StageDeps): Fault | undefined {
  const { record, principal, options } = context;
  let decision = decide(context);
  if (decision?.allow && options.narrow) decision = options.narrow(decision, context);
  // Even a request that is refused whatever it asks has a record of where it was going.
  record.host = decision?.destination?.host;
  record.port = decision?.destination?.port;
  if (record.path !== undefined) record.basePath = decision?.connection?.basePath || undefined;
  context.awsService = decision?.connection?.credential.awsService;

  const isAlreadyLetIn = principal.isInternal || options.parent !== undefined;
  const refusal = isAlreadyLetIn ? undefined : (deps.whyUnavailable() ?? deps.policy.whySuspended(principal));
  if (refusal || !decision) return refusal;
  if (!decision.allow) return decision.fault;

  context.permit = decision;
  record.rule = decision.rule;
  if (decision.wouldRefuse) {
    record.verdict = "reported";
    record.detail = decision.wouldRefuse;
  }
  return undefined;
}

/** Undefined for the models API, since each provider that it asks has a decision of its own. */
function decide({ route, request, principal: { rules } }: RequestContext): Decision | undefined {
  switch (route.kind) {
    case "connection":
      return rules.toConnection(route.connection, methodsOf(request.method, request.headers, route.query), route.path);
    case "mail":
      // To an `allow` list a mail is `POST /`, so a sender that may only read sends none.
      return rules.toConnection(route.connection, ["POST"], "", true);
    case "host":
    case "tunnel":
      return rules.toHost(route.origin);
    case "intercept":
      return rules.toIntercepted(route.intercepted);
    case "refused":
      return { allow: false, fault: route.fault, destination: rules.toHost(route.origin).destination };
    case "direct":
      return route.permit;
    case "models":
      return undefined;
  }
}
