/** From what a call used to what it cost: each run of a model at that model's price, and then the tools' fees. */
import { MAX_MODEL_NAME_LENGTH } from "../../../proto/models/spec.ts";
import { dollars, type Tokens, type UsagePart } from "../../../proto/models/usage.ts";
import type { Asked } from "../asked.ts";
import type { Reading } from "../wire/dialects.ts";
import type { Count } from "../wire/usage.ts";
import { costOf, feeOf, gapsIn, type Prices, priceOf } from "./prices.ts";

export interface Bill {
  /** The one that answered, as the request named it. */
  readonly model: string;
  readonly tokens: Tokens;
  readonly estimated: boolean;
  readonly cost: number | null;
  readonly unpriced?: readonly string[] | undefined;
  readonly parts?: readonly UsagePart[] | undefined;
}

const UNKNOWN_MODEL = "(unknown)";

function tokensOf(counts: readonly Tokens[]): Tokens {
  const sum = (kind: keyof Tokens): number => counts.reduce((total, count) => total + count[kind], 0);
  return {
    inputTokens: sum("inputTokens"),
    cachedTokens: sum("cachedTokens"),
    cacheWriteTokens: sum("cacheWriteTokens"),
    outputTokens: sum("outputTokens"),
  };
}

/** A name as it is stored: bounded, and with nothing that JSON must escape. */
function recorded(name: string): string {
  return name.slice(0, MAX_MODEL_NAME_LENGTH).replace(/[^ !#-[\]-~]/g, "?");
}

/** A request may give an alias, such as `claude-opus-4-5`, where the reply gives a dated name. */
function asAsked(names: readonly string[], reported: string | undefined): string | undefined {
  if (reported === undefined || names.includes(reported)) return reported;
  const undated = reported.replace(/-\d{4}-?\d\d-?\d\d$/, "");
  return names.find((name) => name.replace(/-(latest|0)$/, "") === undated);
}

/** For a call that used no tokens, at a cost of 0, or whose use pcx cannot read, at a cost of null. */
export function emptyBill({ models }: Asked, cost: 0 | null): Bill {
  return { model: recorded(models[0] ?? UNKNOWN_MODEL), tokens: tokensOf([]), estimated: false, cost };
}

export function billOf(prices: Prices, asked: Asked, reading: Reading, runs: readonly Count[]): Bill {
  const own = asked.models[0] ?? UNKNOWN_MODEL;
  const answered = asAsked(asked.models, reading.model) ?? own;
  const named = [...asked.models, ...asked.toolModels];
  const modelOf = ({ model }: Count): string => {
    if (model === undefined) return reading.runs ? own : answered;
    // A server may know the model that answered by another name than the request's.
    return asAsked(named, model) ?? (model === reading.model && !priceOf(prices, model) ? answered : model);
  };
  const modes = { ...asked.modes[0], ...reading.modes };
  const unpriced = new Set(asked.background && !reading.counted ? ["background"] : []);
  const shares = new Map<string, { runs: Count[]; cost: number | null }>([[answered, { runs: [], cost: null }]]);
  const charge = (model: string, cost: number | undefined, run?: Count): void => {
    const share = shares.get(model) ?? { runs: [], cost: null };
    if (run) share.runs.push(run);
    if (cost !== undefined) share.cost = dollars((share.cost ?? 0) + cost);
    shares.set(model, share);
  };

  for (const run of runs) {
    const model = modelOf(run);
    const price = priceOf(prices, model);
    const ranAt = run.isAdvice ? { ...modes, speed: "standard" } : modes;
    const gaps = price
      ? gapsIn(price, [ranAt], Boolean(run.audioInputTokens), Boolean(run.audioOutputTokens))
      : [model];
    for (const gap of gaps) unpriced.add(recorded(gap));
    charge(model, price && costOf(price, run, ranAt), run);
  }
  const price = priceOf(prices, answered);
  for (const [tool, uses] of Object.entries(reading.toolUses)) {
    const fee = feeOf(price, tool);
    if (fee === undefined && uses > 0) unpriced.add(`tools.${tool}`);
    else if (fee && price) charge(answered, fee * uses);
  }

  const bill = { model: recorded(answered), tokens: tokensOf(runs), estimated: !reading.counted };
  if (reading.cost !== undefined) return { ...bill, cost: reading.cost };
  const parts = Array.from(shares, ([model, { runs, cost }]) => ({ model: recorded(model), ...tokensOf(runs), cost }));
  const known = parts.flatMap(({ cost }) => cost ?? []);
  return {
    ...bill,
    cost: known.length > 0 ? dollars(known.reduce((sum, cost) => sum + cost)) : null,
    unpriced: known.length > 0 && unpriced.size > 0 ? [...unpriced] : undefined,
    parts: parts.length > 1 ? parts : undefined,
  };
}
