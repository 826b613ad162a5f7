import { z } from "zod";
import { numeric } from "../fields.ts";
import { MAX_FALLBACKS, QUALIFIED_MODEL } from "./spec.ts";

export const MAX_WEIGHT = 1_000_000;
const FORM = "write CONNECTION/MODEL, such as claude/claude-sonnet-4-5";

const Weights = z.record(z.string(), numeric(z.number().min(0).max(MAX_WEIGHT))).superRefine((weights, context) => {
  for (const target of Object.keys(weights))
    if (!QUALIFIED_MODEL.test(target)) context.addIssue({ code: "custom", path: [target], message: FORM });
  if (!Object.values(weights).some((weight) => weight > 0))
    context.addIssue({ code: "custom", message: "has no weight above 0; write CONNECTION/MODEL: WEIGHT for each" });
});

/** Ranks in order. Each is one model, or several with their weights. */
export const AliasTargets = z
  .array(z.union([z.string().regex(QUALIFIED_MODEL, FORM), Weights]))
  .min(1, "is empty; give at least one CONNECTION/MODEL")
  .refine((ranks) => storedAlias(ranks).targets.length <= MAX_FALLBACKS, `has more than ${MAX_FALLBACKS} models`);

export interface StoredAlias {
  readonly targets: readonly string[];
  /** The weights of `targets`, in a list for each rank. Default: each is a rank of its own. */
  readonly ranks?: readonly (readonly number[])[];
}

export function storedAlias(written: readonly (string | Record<string, number>)[]): StoredAlias {
  const ranks = written.map((rank) => (typeof rank === "string" ? { [rank]: 1 } : rank));
  const targets = ranks.flatMap((rank) => Object.keys(rank));
  return targets.length > ranks.length ? { targets, ranks: ranks.map((rank) => Object.values(rank)) } : { targets };
}
