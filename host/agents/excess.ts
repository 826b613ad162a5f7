/** Whether an agent could do something that its creator cannot. When in doubt, the answer is yes. */

import { isDeepStrictEqual } from "node:util";
import { HostRules } from "../../access/host-rules.ts";
import { allowsModel, matchesAny, matchesTool } from "../../access/name-rules.ts";
import { rightsOfCaller } from "../../access/rights.ts";
import { matchesName } from "../../access/wildcards.ts";
import type { AgentSpec } from "../../proto/agent/spec.ts";
import { type CallerSpec, confirmedTool, type RightsSpec } from "../../proto/config/caller.ts";
import { parseHostRule } from "../../proto/config/rule-syntax.ts";
import { shortName } from "../../proto/module/declaration.ts";
import { connectionOf } from "./principal.ts";

type ConnectionRight = NonNullable<RightsSpec["connections"]>[number];

/** `targets` are the CONNECTION/MODEL names that the agent's model stands for. */
export function exceeds(spec: AgentSpec, targets: readonly string[], maker: CallerSpec): boolean {
  const has = rightsOfCaller(maker);
  const { connections = [], hosts = [], skills = [] } = spec;
  const skillTools = skills.length > 0 ? ["skills.read"] : [];
  const tools = [...(spec.tools ?? []), ...skillTools];
  const confirmed = maker.confirm?.map(confirmedTool);
  const isWithin =
    covers(has.tools?.map(shortName), tools.map(shortName)) &&
    (["dirs", "workflows", "agents"] as const).every((list) => covers(has[list], spec[list])) &&
    [...connections, ...targets.map(connectionOf)].every((right) => hasConnection(has, right)) &&
    hosts.every((host) => hasHost(has, host)) &&
    hasModel(has, spec.model, targets);
  const isAsNarrow =
    (hosts.length === 0 || includesAll(spec.denyHosts, has.denyHosts)) &&
    (connections.length === 0 || !has.models || (spec.models !== undefined && includesAll(has.models, spec.models))) &&
    covers(spec.confirm?.map(shortName), confirmed?.map(shortName)) &&
    // A turn asks its model and reads its skills with nobody asked, whatever its `confirm` says.
    !["models.chat", ...skillTools].some((tool) => matchesTool(confirmed, tool)) &&
    // An agent's `confirm` names no approvers.
    !maker.confirm?.some((entry) => typeof entry !== "string" && entry.approvers) &&
    keepsConfirmRules(spec, targets, maker) &&
    // An agent's requests count against no caller's limits.
    !(maker.limits ?? maker.perHost);
  return !(isWithin && isAsNarrow);
}

/** Only a `*` of the outer pattern can match a `*` of the inner, so a match holds for all that the inner stands for. */
function covers(outer: readonly string[] = [], inner: readonly string[] = []): boolean {
  return inner.every((name) => matchesAny(outer, name));
}

function includesAll(outer: readonly string[] = [], inner: readonly string[] = []): boolean {
  const known = new Set(outer);
  return inner.every((each) => known.has(each));
}

/**
 * Its model is asked with none of its own entries. Its hosts could lead to a connection's address, and a tool could be
 * of a module that lends a connection.
 */
function keepsConfirmRules(
  { connections = [], hosts = [], tools = [] }: AgentSpec,
  targets: readonly string[],
  maker: CallerSpec,
): boolean {
  const own = connections.map(spelledOut);
  const makers = (maker.connections ?? []).map(spelledOut).filter(({ confirm }) => confirm?.length);
  if (makers.some(({ name }) => targets.some((target) => matchesName(name, connectionOf(target))))) return false;
  const mayReachAny = hosts.length > 0 || tools.length > 0;
  const reached = makers.filter(
    ({ name }) => mayReachAny || own.some((right) => right.name.includes("*") || matchesName(name, right.name)),
  );
  // The first rule with approvers decides, so the maker's must come first, and in their order.
  const first = own.filter(({ confirm }) => confirm?.length);
  return reached.every(
    ({ name, confirm }, at) => first[at]?.name === name && isDeepStrictEqual(first[at].confirm, confirm),
  );
}

export function spelledOut(right: ConnectionRight): Exclude<ConnectionRight, string> {
  return typeof right === "string" ? { name: right } : right;
}

function hasConnection({ connections = [] }: RightsSpec, right: ConnectionRight): boolean {
  const { name, allow } = spelledOut(right);
  return connections
    .map(spelledOut)
    .some((own) => matchesName(own.name, name) && (!own.allow || (allow && includesAll(own.allow, allow))));
}

function hasHost({ hosts = [] }: RightsSpec, pattern: string): boolean {
  if (hosts.includes(pattern) || hosts.includes("*:*")) return true;
  const rule = parseHostRule(pattern);
  if (!rule || rule.port === "*" || rule.host.includes("*")) return false;
  const own = new HostRules(hosts, "web");
  return (rule.port === undefined ? [80, 443] : [rule.port]).every((port) => own.match(rule.host, port));
}

function hasModel({ models = ["*"] }: RightsSpec, model: string, targets: readonly string[]): boolean {
  const isAllowed = (target: string): boolean =>
    allowsModel(models, connectionOf(target), target.slice(target.indexOf("/") + 1));
  return targets.length > 0 && ((!model.includes("/") && matchesAny(models, model)) || targets.every(isAllowed));
}
