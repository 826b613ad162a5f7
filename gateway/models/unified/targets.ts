import { allowsModel } from "../../../access/name-rules.ts";
import { matchesName } from "../../../access/wildcards.ts";
import { QUALIFIED_MODEL } from "../../../proto/models/spec.ts";
import type { SenderRules } from "../../policy/sender.ts";

/** One model that a call may go to. */
export interface ModelTarget {
  readonly connection: string;
  readonly model: string;
  /** The list that the call is held to. */
  readonly models: readonly string[] | undefined;
  readonly isUsable: boolean;
}

/** A right to an alias is a right to its models, on those connections that the sender has. */
export function targetsOf(sender: SenderRules, alias: string | undefined, names: readonly string[]): ModelTarget[] {
  const hasAlias = alias !== undefined && sender.models?.some((pattern) => matchesName(pattern, alias));
  return names.map((name) => {
    const [, connection = "", model = ""] = QUALIFIED_MODEL.exec(name) ?? [];
    const models = hasAlias ? [...(sender.models ?? []), name] : sender.models;
    return { connection, model, models, isUsable: sender.has(connection) && allowsModel(models, connection, model) };
  });
}
