/** What Anthropic documents that each Claude model refuses. A name that is not Claude's is held to none of it. */

export interface ModelRules {
  /** Models up to 4.5 take a number of tokens to think with. Later ones take an effort. */
  readonly thinksByBudget: boolean;
  /** The `thinking.type` that turns thinking off. Undefined if it is always on. */
  readonly thinkingOff: "disabled" | "between_tools" | undefined;
  readonly hasXhighEffort: boolean;
  /** Of `temperature` and `top_p`. With `none`, it takes no `top_k` either. */
  readonly sampling: "both" | "either" | "none";
  readonly takesForcedTool: boolean;
  /** A conversation may end with the start of the model's answer. */
  readonly takesPrefill: boolean;
  /** Its structured output takes only a part of JSON Schema. */
  readonly needsPlainSchema: boolean;
}

const ANY_MODEL: ModelRules = {
  thinksByBudget: false,
  thinkingOff: "disabled",
  hasXhighEffort: true,
  sampling: "both",
  takesForcedTool: true,
  takesPrefill: true,
  needsPlainSchema: false,
};

/** `claude-3-7-sonnet`, `claude-opus-4-20250514`, `claude-opus-5-5`, `claude-mythos-preview`. */
const NAME = /claude-(?:([a-z]+)-)?(?:(\d{1,2})(?:[-.](\d)(?!\d))?|preview)/;

export function rulesOf(model: string): ModelRules {
  const match = NAME.exec(model);
  if (!match) return ANY_MODEL;
  const [, family, major = "5", minor = "0"] = match;
  const version = Number(`${major}.${minor}`);
  const alwaysThinks = family === "fable" || family === "mythos";
  const stopsThinking = version <= (family === "haiku" ? 5.5 : 5) && !alwaysThinks;
  return {
    thinksByBudget: version <= 4.5,
    thinkingOff: stopsThinking ? "disabled" : family === "sonnet" && version === 5.5 ? "between_tools" : undefined,
    hasXhighEffort: version >= 4.7,
    sampling: version <= 4 ? "both" : version <= 4.6 ? "either" : "none",
    takesForcedTool: version <= 5 || family === "haiku",
    takesPrefill: version <= 4.5,
    needsPlainSchema: version <= 5.5,
  };
}
