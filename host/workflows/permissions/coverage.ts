/** Whether one permission holds another, or a call. */

import { HostRules } from "../../../access/host-rules.ts";
import { climbs, PathRules, segmentsOf } from "../../../access/path-rules.ts";
import { isStronger } from "../../../access/rights.ts";
import { matchesName } from "../../../access/wildcards.ts";
import type { Ask } from "../../../proto/api/approvals.ts";
import type { Permission, Reach, ToolPermission, TriggerPermission } from "../../../proto/workflow/documents.ts";
import type { Trigger } from "../../../proto/workflow/format.ts";

/** The one tool whose reach has a syntax of its own: paths and URLs, as in `allow` and `hosts`. */
export const HTTP_TOOL = "http.request";

export interface UrlParts {
  readonly scheme: string;
  readonly host: string;
  readonly port: string;
  readonly path: string;
}

/** Of a URL, or of a pattern for one. */
export function splitUrl(url: string): UrlParts | undefined {
  const [, written, host, port, path] =
    /^(https?):\/\/(\[[\da-f:.]+\]|[^/?#:@\s\\]+)(?::(\d+|\*))?(\/[^?#]*)?(?:[?#]|$)/i.exec(url.trim()) ?? [];
  if (!written || !host) return undefined;
  const scheme = written.toLowerCase();
  return { scheme, host: host.toLowerCase(), port: port ?? (scheme === "https" ? "443" : "80"), path: path ?? "/" };
}

/** `isPattern` says that a `*` in the subject stands for anything, and is not just a character. */
function holdsPath(pattern: string, path: string, isPattern: boolean): boolean {
  if (climbs(path)) return false;
  // Only `**` matches a `.` step.
  const segments = segmentsOf(path || "/").map((segment) => (isPattern && segment === "**" ? "." : segment));
  return new PathRules([`* ${pattern}`]).match("GET", segments) !== undefined;
}

function holdsUrl(pattern: string, url: string, isPattern: boolean): boolean {
  const [outer, inner] = [splitUrl(pattern), splitUrl(url)];
  if (!outer || inner?.scheme !== outer.scheme || ![inner.port, "*"].includes(outer.port)) return false;
  const name = inner.host.includes("*") ? undefined : URL.parse(`http://${inner.host}`)?.hostname.replace(/\.$/, "");
  const holdsHost = outer.host === inner.host || (name && new HostRules([outer.host], "any").match(name, 0));
  return Boolean(holdsHost) && holdsPath(outer.path, inner.path, isPattern);
}

export function holdsValue(tool: string, argument: string, pattern: string, value: string, isPattern = false): boolean {
  if (tool !== HTTP_TOOL) return matchesName(pattern, value);
  if (argument === "path") return holdsPath(pattern, value.replace(/\?.*/s, ""), isPattern);
  if (argument === "url") return holdsUrl(pattern, value, isPattern);
  return matchesName(pattern, value) || (argument === "method" && pattern === "GET" && value === "HEAD");
}

function holdsTool(outer: ToolPermission, { tool, effect, reach, through = [] }: ToolPermission): boolean {
  const holdsAll = ([argument, patterns]: [string, readonly string[]]): boolean =>
    patterns.every((inner) =>
      outer.reach[argument]?.some((pattern) => holdsValue(tool, argument, pattern, inner, true)),
    );
  // An argument that is left out has a meaning too, which the other permission never had.
  const sameArguments = Object.keys(outer.reach).every((argument) => argument in reach);
  if (through.some((each) => !outer.through?.includes(each))) return false;
  return (
    outer.tool === tool && !isStronger(effect, outer.effect) && sameArguments && Object.entries(reach).every(holdsAll)
  );
}

/** Those of `asked` that go beyond `granted`. */
export function beyond(granted: readonly Permission[], asked: readonly Permission[]): Permission[] {
  const same = new Set(granted.map((permission) => JSON.stringify(permission)));
  // Without a pattern, a permission holds little but itself. Passing over those keeps long lists from costing by the square.
  const wide = granted.filter((outer) => "tool" in outer && isWide(outer)) as ToolPermission[];
  return asked.filter(
    (inner) => !same.has(JSON.stringify(inner)) && !("tool" in inner && wide.some((outer) => holdsTool(outer, inner))),
  );
}

function isWide({ reach, through }: ToolPermission): boolean {
  if (through?.length) return true;
  return Object.values(reach).some((patterns) => patterns.length > 1 || patterns[0]?.includes("*"));
}

/** Each once, in an order that does not depend on the file's. */
export function distinct(permissions: readonly Permission[]): Permission[] {
  const byText = new Map(permissions.map((permission) => [JSON.stringify(permission), permission]));
  return [...byText.keys()].sort().map((text) => byText.get(text) as Permission);
}

export function askOf(permission: Permission): Ask {
  if ("workflow" in permission) return { text: `run the workflow ${permission.workflow}` };
  if ("event" in permission) return { text: `start on the event ${permission.event}, and read it` };
  if ("cron" in permission)
    return { text: `start by itself on the schedule ${permission.cron} (${permission.timezone})` };
  if ("webhook" in permission) return { text: `start on each signed ${permission.webhook} webhook, and read it` };
  const { tool, effect, reach, through = [] } = permission;
  const words = tool === HTTP_TOOL ? describeRequests(reach) : describeReach(reach);
  const further = through.length > 0 ? `, which can ${through.join(", and ")}` : "";
  return { text: (words ? `${tool}: ${words}` : tool) + further, effect };
}

function describeRequests({ method = [], connection, path = [], url }: Reach): string {
  const places = [connection && `${path.join(" or ")} on the connection ${connection.join(" or ")}`, url?.join(" or ")];
  return `${method.join(" or ")} ${places.filter(Boolean).join(", or ")}`;
}

function describeReach(reach: Reach): string {
  const described = Object.entries(reach).map(
    ([argument, patterns]) =>
      `${argument} ${patterns.map((each) => (/^[^\s,"]+$/.test(each) ? each : JSON.stringify(each))).join(" or ")}`,
  );
  return described.join(", ");
}

/** For schedules and webhooks. Events are among a version's own permissions, since only compiling finds their modules. */
export function triggerPermissions(triggers: readonly Trigger[] = []): Permission[] {
  const each = triggers.flatMap(({ cron, timezone = "UTC", webhook }): TriggerPermission[] =>
    cron ? [{ cron: cron.trim().replace(/\s+/g, " "), timezone }] : webhook ? [{ webhook }] : [],
  );
  return distinct(each);
}
