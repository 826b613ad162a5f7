/** The answer when no target gave one. */
import type { Fault } from "../../http/fault.ts";
import { pairsOf, type RawHeaders } from "../../http/headers.ts";
import { modelClientAt, modelError } from "../../http/model-error.ts";
import type { ReplyHead } from "../../http/reply.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import type { ProviderProblem } from "../wire/problems.ts";
import { answerWith } from "./provider-request.ts";

/** Another model would find the same fault in the request. */
export const REQUEST_AT_FAULT: ReadonlySet<unknown> = new Set([400, 413, 422]);
const PASSED_BACK =
  /^(retry-after(-ms)?|x-should-retry|(x-)?request-id|x-amzn-requestid|(x-|anthropic-)ratelimit-.*)$/i;
/** AWS's SDKs choose an error's class, and whether to retry, by this. */
const BEDROCK_ERRORS: Readonly<Record<number, string>> = {
  400: "ValidationException",
  403: "AccessDeniedException",
  404: "ResourceNotFoundException",
  429: "ThrottlingException",
  503: "ServiceUnavailableException",
};

/** Why one target gave no answer. */
export interface Miss {
  readonly target: string;
  readonly fault: Fault | undefined;
  readonly problem: ProviderProblem | undefined;
  readonly head: ReplyHead | undefined;
  /** The request left the gateway. */
  readonly wasSent: boolean;
  /** A `confirm` rule stopped it. */
  readonly lacksYes: boolean;
}

export function passedBack(head: ReplyHead | undefined): RawHeaders {
  return pairsOf(head?.headers ?? []).flatMap((pair) => (PASSED_BACK.test(pair[0]) ? pair : []));
}

function describe({ target, problem, fault }: Miss): string {
  if (!problem) return `${target}: ${fault?.detail}`;
  const what = { rate_limited: "is rate limited", no_credit: "has no credit left", provider_error: "gave an error" };
  return `${target} ${what[problem.kind]}: ${problem.message}`;
}

function statusFor({ problem, head }: Miss): number {
  if (problem?.kind !== "provider_error" && problem) return problem.kind === "no_credit" ? 402 : 429;
  // A 401 would tell the caller that its pcx token is bad, when it is the connection's key.
  return head && head.status >= 400 && head.status !== 401 ? head.status : 502;
}

/** Answers with the want of a yes, which the caller can act on. Else with the last failure at a provider, or of all. */
export function giveUp(parent: RequestContext, misses: readonly Miss[]): void {
  const sent = misses.filter(({ wasSent }) => wasSent);
  const miss = (misses.find(({ lacksYes }) => lacksYes) ?? sent.at(-1) ?? misses.at(-1)) as Miss;
  const { problem, fault } = miss;
  const message = misses.map(describe).join("; ");
  // An SDK would go down the whole list twice more.
  const isFinal = sent.length > 1 || problem?.kind === "no_credit" || miss.head?.status === 401;
  if (!problem) {
    // The caller's API decides the error's form, and not the target's.
    parent.fail({ ...(fault as Fault), ...(misses.length > 1 && { detail: message }), awsService: undefined, isFinal });
    return;
  }
  const status = statusFor(miss);
  const { type = "api_error", code: own, param, details } = problem.error;
  const code = problem.kind === "provider_error" ? (own ?? problem.kind) : problem.kind;
  const headers = isFinal ? ["x-should-retry", "false"] : passedBack(miss.head);
  const client = modelClientAt(parent.route.path);
  if (!client) {
    answerWith(parent, status, { error: { message, type, code, param } }, headers);
    return;
  }
  if (client === "bedrock") headers.push("x-amzn-ErrorType", BEDROCK_ERRORS[status] ?? "ModelErrorException");
  // Clients know what to repair, such as a prompt that is too long, by the provider's own words.
  const error = {
    message: REQUEST_AT_FAULT.has(status) ? problem.message : message,
    code,
    details,
    ...(param ? { param } : {}),
  };
  answerWith(parent, status, modelError(client, status, error, parent.request.id), headers);
}
