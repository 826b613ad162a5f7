/** Rules that are well formed and can never match, which nearly always means a slip. */
import { HostRules } from "../access/host-rules.ts";
import { matchesName } from "../access/wildcards.ts";
import type { RightsSpec } from "../proto/config/caller.ts";
import type { ConfirmRule, ConnectionSpec } from "../proto/config/connection.ts";
import { isMailUrl } from "../proto/config/mail.ts";
import { type Manifest, type WorkspaceManifest, workspacesOf } from "../proto/config/manifest.ts";
import { type PathRule, parseHostRule, parsePathRule } from "../proto/config/rule-syntax.ts";
import { DEFAULT_WORKSPACE } from "../proto/fields.ts";
import type { Path, ValidationError } from "../proto/validation.ts";

/** No rule can name it, so only one that covers every port matches. */
const ANY_PORT = 0;
/** What `**` stands for: no label, one, and more than any pattern spells out. */
const LABEL_RUNS = [0, 1, 16];

/** The manifest may still hold a `${NAME}` that was not at hand. Nothing is said of one. */
export function deadRulesIn(manifest: Manifest): ValidationError[] {
  const workspaces = new Map(workspacesOf(manifest));
  const ofWorkspaces = [...workspaces].flatMap(([workspace, declared]) =>
    below(manifest.workspaces?.[workspace] ? ["workspaces", workspace] : [], deadRulesOfWorkspace(declared)),
  );
  const ofGroups = Object.entries(manifest.oidc?.groups ?? {}).flatMap(([group, grants]) =>
    [grants].flat().flatMap((grant, index) => {
      const declared = workspaces.get(grant.workspace ?? DEFAULT_WORKSPACE);
      const path = ["oidc", "groups", group, ...(Array.isArray(grants) ? [index] : [])];
      return declared ? below(path, deadConnectionRights(grant, declared)) : [];
    }),
  );
  return [...ofWorkspaces, ...ofGroups];
}

function deadRulesOfWorkspace(declared: WorkspaceManifest): ValidationError[] {
  const ofConnections = Object.entries(declared.connections ?? {}).flatMap(([name, own]) =>
    below(["connections", name], deadConfirmRules(own?.confirm, own)),
  );
  const ofSenders = (["callers", "agents", "modules"] as const).flatMap((kind) =>
    Object.entries<RightsSpec>(declared[kind] ?? {}).flatMap(([name, rights]) =>
      below([kind, name], [...deniedHosts(rights), ...deadConnectionRights(rights, declared)]),
    ),
  );
  return [...ofConnections, ...ofSenders, ...deadNotifyRules(declared)];
}

function deadNotifyRules({ notify, connections = {} }: WorkspaceManifest): ValidationError[] {
  return itemsOf(notify).flatMap(({ connection: name, to }, index) => {
    const path = ["notify", index, "connection"];
    if (name.includes("${")) return [];
    if (!Object.hasOwn(connections, name)) return { path, message: namesNoConnection(name) };
    const url = connections[name]?.url;
    if (url === undefined || url.includes("${") || isMailUrl(url) === (to !== undefined)) return [];
    const advice = to
      ? "is no mail server; give path in place of to"
      : "is a mail server; give the recipients under to";
    return { path, message: `connection ${name} ${advice}` };
  });
}

function namesNoConnection(name: string): string {
  const advice = "check its spelling, unless that connection is made through the API";
  return `"${name}" names no connection that this file gives the workspace; ${advice}`;
}

function below(above: Path, errors: readonly ValidationError[]): ValidationError[] {
  return errors.map(({ path, message }) => ({ path: [...above, ...path], message }));
}

function itemsOf<T>(list: readonly T[] | undefined): readonly T[] {
  return Array.isArray(list) ? list : [];
}

function deniedHosts({ hosts, denyHosts }: RightsSpec): ValidationError[] {
  const denied = new HostRules(itemsOf(denyHosts), "any");
  return itemsOf(hosts).flatMap((text, index) => {
    const rule = parseHostRule(text);
    if (!rule) return [];
    const ports = rule.port === undefined ? [80, 443] : [rule.port === "*" ? ANY_PORT : rule.port];
    const denials = examplesOf(rule.host).flatMap((host) => ports.map((port) => denied.match(host, port)));
    if (denials.includes(undefined)) return [];
    const advice = "what is not in hosts is refused anyway, so narrow denyHosts or remove it";
    return { path: ["hosts", index], message: `can never match, since "${denials[0]}" in denyHosts wins; ${advice}` };
  });
}

/** Only a `*` of another pattern matches a `*` of these, so a pattern that matches them all covers this one. */
function examplesOf(pattern: string): string[] {
  const labels = pattern === "*" ? ["*", "**"] : pattern.split(".");
  return LABEL_RUNS.map((run) => labels.flatMap((label) => (label === "**" ? Array(run).fill("*") : label)).join("."));
}

function deadConnectionRights(
  rights: RightsSpec,
  { connections = {}, templates }: WorkspaceManifest,
): ValidationError[] {
  return itemsOf(rights.connections).flatMap((right, index): ValidationError[] => {
    const { name, allow, confirm } = typeof right === "string" ? { name: right } : right;
    const path = ["connections", index];
    if (!name.includes("*") && Object.hasOwn(connections, name)) {
      const own = connections[name];
      const shared = own && "extends" in own ? templates?.[own.extends] : undefined;
      const refused = refusedPaths(allow, own?.allow ?? shared?.allow, name);
      return below(path, [...refused, ...deadConfirmRules(confirm, { ...shared, ...own })]);
    }
    // Templates are there for connections that the API makes, and a pattern is how a right names those.
    const isForLater = name === "*" || (name.includes("*") && templates !== undefined);
    if (isForLater || name.includes("${") || Object.keys(connections).some((each) => matchesName(name, each)))
      return [];
    return [{ path, message: namesNoConnection(name) }];
  });
}

/** Unlike a dead `allow` rule, a dead one here lets requests through. */
function deadConfirmRules(
  rules: ConfirmRule[] | undefined,
  { url, allow }: Partial<Pick<ConnectionSpec, "url" | "allow">> = {},
): ValidationError[] {
  const basePath = URL.parse(url ?? "")?.pathname.replace(/\/$/, "");
  const offered = isMailUrl(url ?? "") ? ["POST /"] : allow;
  return itemsOf(rules).flatMap((written, index) => {
    const rule = parsePathRule(typeof written === "string" ? written : written.rule);
    const dead = (why: string): ValidationError => ({ path: ["confirm", index], message: why });
    if (!rule) return [];
    if (basePath && rule.path.startsWith(`${basePath}/`))
      return dead(`begins with ${basePath}, which is already in the connection's url; write the path below that`);
    if (isMailUrl(url ?? "") && /^\/[^*]/.test(rule.path)) return dead("can never match a mail; write POST /");
    const mayMatch =
      !Array.isArray(offered) || offered.map(parsePathRule).some((other) => !other || mayOverlap(rule, other));
    return mayMatch
      ? []
      : dead("can never match, since the connection allows no such request; correct it, or remove it");
  });
}

function refusedPaths(
  asked: string[] | undefined,
  allowed: string[] | undefined,
  connection: string,
): ValidationError[] {
  if (!Array.isArray(allowed)) return [];
  const offered = allowed.map(parsePathRule);
  return itemsOf(asked).flatMap((text, index) => {
    const rule = parsePathRule(text);
    if (!rule || offered.some((other) => !other || mayOverlap(rule, other))) return [];
    const message = `can never match, since connection ${connection} allows no such request; add it there, or remove it`;
    return { path: ["allow", index], message };
  });
}

/** False only when it is certain: the methods differ, or a plain step before any wildcard does. */
function mayOverlap(one: PathRule, other: PathRule): boolean {
  const plainSteps = ({ path }: PathRule): string[] =>
    path
      .replace(/[^/]*[*%$].*/, "")
      .split("/")
      .filter(Boolean);
  const [steps, others] = [plainSteps(one), plainSteps(other)];
  const methods = [one.method, other.method];
  const methodsMeet = methods.includes("*") || one.method === other.method;
  return methodsMeet && steps.every((step, index) => step === (others[index] ?? step));
}
