/** Holds a request to its lists of models, and refuses what a list or a budget could not be held to. */

import { allowsModel } from "../../access/name-rules.ts";
import { matchesName } from "../../access/wildcards.ts";
import { denied, type Fault } from "../http/fault.ts";
import type { ProviderTerms } from "../policy/connection.ts";
import type { Endpoint } from "../policy/provider-endpoints.ts";
import { type Asked, isOffered } from "./asked.ts";
import { featuresIn } from "./features.ts";
import type { Outline } from "./outline.ts";
import type { ModelRequestBody } from "./request-body.ts";
import { type Fields, fieldsOf, repeatedNameIn } from "./wire/json.ts";

const MAX_QUOTED_LENGTH = 200;
export const MAX_NAMED_MODELS = 100;

/** The keys that say what a provider runs. */
const DECISIVE =
  /^(models?|fallbacks|tools?|type|definition|parameters|environment|messages|input|content|stream|stream_options|include_usage|background|speed|service_tier)$/;

/** What one request is held to. */
export interface ModelConstraints {
  /** As a refusal names them: `POST /batches`, `caller ci`. */
  readonly request: string;
  readonly sender: string;
  readonly sendersModels: readonly string[] | undefined;
  readonly connection: string;
  readonly provider: ProviderTerms;
  readonly hasBudget: boolean;
}

type Rule = "models" | "budget";

const quoted = (text: string): string => text.slice(0, MAX_QUOTED_LENGTH);

/** The kind of rule, if any, that makes pcx need to understand a request. */
function ruleOver({ sendersModels, provider, hasBudget }: ModelConstraints): Rule | undefined {
  if (sendersModels || provider.models) return "models";
  return hasBudget ? "budget" : undefined;
}

function cannotHold(
  terms: ModelConstraints,
  rule: Rule,
  why: string,
  step = "use a caller and connection with none",
): Fault {
  const what = rule === "models" ? "a list of models" : "a budget";
  return denied(rule, `${what} applies, and ${quoted(terms.request)} cannot be checked against it: ${why}; ${step}`);
}

/** The part of the verdict that needs no body. */
export function judgeEndpoint(terms: ModelConstraints, { costs, namesModel, api }: Endpoint): Fault | undefined {
  const rule = ruleOver(terms);
  if (!rule || !costs) return undefined;
  if (!namesModel) return cannotHold(terms, rule, "pcx cannot read this endpoint");
  return terms.hasBudget && !api ? uncountable(terms) : undefined;
}

function uncountable(terms: ModelConstraints): Fault {
  return cannotHold(terms, "budget", "its reply will not say how many tokens it used");
}

function unlisted({ connection, sender }: ModelConstraints, model: string, refusedBy: "sender" | "connection"): Fault {
  const holder = refusedBy === "sender" ? sender : `connection ${connection}`;
  const why = `${connection}/${quoted(model)} is not among the models of ${holder}; add it there to let it pass`;
  return { ...denied("models", why), ...(model === quoted(model) && { refusedModel: model, refusedBy }) };
}

/** Go's parser ignores letter case, so to some servers `Model` is `model`. */
function oddlySpelledIn(fields: Fields): string | undefined {
  return Object.keys(fields).find((key) => /[^a-z_]/.test(key) && DECISIVE.test(key.toUpperCase().toLowerCase()));
}

/** Why the provider might read this request otherwise than pcx does. */
function doubtAbout(
  request: Fields,
  body: ModelRequestBody,
  { nodes, tools }: Outline,
  endpoint: Endpoint,
): string | undefined {
  if (typeof (request.model ?? endpoint.deployment) !== "string") return "it names no model";
  if (typeof (request.stream ?? false) !== "boolean") return "its stream is neither true nor false";
  const repeated = body.hasDistinctKeys ? undefined : repeatedNameIn(body.json);
  if (repeated !== undefined) return `it has the key ${quoted(repeated)} twice in one object`;
  const settings = [request.stream_options, ...tools.map(({ environment }) => environment)].map(fieldsOf);
  for (const fields of [...nodes, ...tools, ...settings]) {
    const odd = oddlySpelledIn(fields);
    if (odd) return `its key ${odd} is not in lower case`;
  }
  return undefined;
}

/** Whether a budget has room is asked after this. */
export function judgeRequest(
  terms: ModelConstraints,
  endpoint: Endpoint,
  body: ModelRequestBody,
  outline: Outline,
  asked: Asked,
): Fault | undefined {
  const rule = ruleOver(terms);
  if (!rule) return undefined;
  const { connection, provider, sendersModels } = terms;
  const { fields, unreadable } = body;
  if (!fields) return cannotHold(terms, rule, unreadable as string, "or use a caller and connection with none");
  const doubt = doubtAbout(fields, body, outline, endpoint);
  if (doubt) return cannotHold(terms, rule, doubt, "correct it, or use a caller and connection with none");

  const models = [...asked.models, ...asked.toolModels];
  if (Math.max(models.length, asked.modes.length) > MAX_NAMED_MODELS)
    return cannotHold(terms, rule, `it names over ${MAX_NAMED_MODELS} models`, "name fewer");
  const feature = (endpoint.api ? featuresIn(endpoint.api, fields, outline.tools, models) : []).find(
    (name) => !provider.features?.some((pattern) => matchesName(pattern, name)),
  );
  if (feature !== undefined) {
    const why = `pcx cannot tell what ${quoted(feature)} runs or costs`;
    return cannotHold(terms, rule, why, `leave it out, or add it to the features of connection ${connection}`);
  }
  for (const model of models) {
    if (!isOffered(provider.models, model)) return unlisted(terms, model, "connection");
    if (!allowsModel(sendersModels, connection, model)) return unlisted(terms, model, "sender");
  }
  return terms.hasBudget && asked.background ? uncountable(terms) : judgeEndpoint(terms, endpoint);
}
