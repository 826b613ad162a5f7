/** Lists of name patterns. Hosts, gateways and the console all decide by these functions, so they cannot disagree. */
import { shortName } from "../proto/module/declaration.ts";
import { matchesName } from "./wildcards.ts";

type Patterns = readonly string[] | undefined;

export type NamedRight = "tools" | "dirs" | "workflows" | "agents";

/** A list that is left out matches nothing. */
export function matchesAny(patterns: Patterns, name: string): boolean {
  return patterns?.some((pattern) => matchesName(pattern, name)) ?? false;
}

/** `tool` is MODULE.TOOL. A pattern may give a built-in module by its full id. */
export function matchesTool(patterns: Patterns, tool: string): boolean {
  return patterns?.some((pattern) => matchesName(shortName(pattern), tool)) ?? false;
}

export function hasRight(
  rights: { readonly [List in NamedRight]?: Patterns },
  list: NamedRight,
  name: string,
): boolean {
  return (list === "tools" ? matchesTool : matchesAny)(rights[list], name);
}

/**
 * Whether a sender's `models` allow a model. A pattern with a slash is for `CONNECTION/MODEL`, and one without is for a
 * model of any connection. With no list, every model is allowed.
 */
export function allowsModel(patterns: Patterns, connection: string, model: string): boolean {
  return patterns?.some((each) => matchesName(each, each.includes("/") ? `${connection}/${model}` : model)) ?? true;
}
