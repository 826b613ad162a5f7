import { allowsModel } from "../../../access/name-rules.ts";
import { matchesName } from "../../../access/wildcards.ts";
import type { StoredAlias } from "../../../proto/models/alias.ts";
import { QUALIFIED_MODEL } from "../../../proto/models/spec.ts";
import type { SenderRules } from "../../policy/sender.ts";

/** One model that a call may go to. */
export interface ModelTarget {
  readonly connection: string;
  readonly model: string;
  /** The list that the call is held to. */
  readonly models: readonly string[] | undefined;
  readonly isUsable: boolean;
  readonly rank: number;
  /** Among those of its rank. */
  readonly weight: number;
}

/** A right to an alias is a right to its models, on those connections that the sender has. */
export function targetsOf(sender: SenderRules, alias: string | undefined, stored: StoredAlias): ModelTarget[] {
  const hasAlias = alias !== undefined && sender.models?.some((pattern) => matchesName(pattern, alias));
  const places = stored.ranks?.flatMap((weights, rank) => weights.map((weight) => ({ rank, weight })));
  return stored.targets.map((name, at) => {
    const [, connection = "", model = ""] = QUALIFIED_MODEL.exec(name) ?? [];
    const models = hasAlias ? [...(sender.models ?? []), name] : sender.models;
    const isUsable = sender.has(connection) && allowsModel(models, connection, model);
    const { rank = at, weight = 1 } = places?.[at] ?? {};
    return { connection, model, models, isUsable, rank, weight };
  });
}

/** Those that are preferred, and then the rest, each in the order that they had. */
export function withFirst(
  targets: readonly ModelTarget[],
  isPreferred: (target: ModelTarget) => boolean,
): ModelTarget[] {
  const preferred = targets.filter(isPreferred);
  return [...preferred, ...targets.filter((target) => !preferred.includes(target))];
}
