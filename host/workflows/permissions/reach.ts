/** What a step's call can act on, worked out from how its arguments are written. */
import { climbs } from "../../../access/path-rules.ts";
import { parseHostRule, parsePathRule } from "../../../proto/config/rule-syntax.ts";
import type { Json } from "../../../proto/module/json.ts";
import type { ValidationError } from "../../../proto/validation.ts";
import type { Reach } from "../../../proto/workflow/documents.ts";
import type { ProgramStep } from "../language/program.ts";
import { constantOf, type Template, textOf } from "../language/template.ts";
import { HTTP_TOOL, splitUrl } from "./coverage.ts";

/** Stands for an expression while a path is taken apart. */
const HOLE = "\0";
const EXAMPLES: Readonly<Record<string, string>> = {
  url: "https://*.example.org/**",
  path: "/repos/**",
  method: "GET, POST",
};

/** An argument's value, as the texts that its patterns must match. */
export function valuesOf(tool: string, argument: string, value: Json | undefined): string[] {
  const given = [value ?? []].flat().map(textOf).filter(Boolean);
  return tool === HTTP_TOOL && argument === "method" ? given.map((method) => method.toUpperCase()) : given;
}

/** What http.request takes a missing argument to be. */
export function withDefaults(tool: string, reach: Reach): Reach {
  return tool === HTTP_TOOL ? { method: ["GET"], ...(reach.connection && { path: ["/"] }), ...reach } : reach;
}

export function reachOf(
  step: ProgramStep,
  tool: string,
  reachArguments: readonly string[],
  errors: ValidationError[],
): Reach {
  const reach: Record<string, string[]> = {};
  for (const argument of reachArguments) {
    const listed = step.spec.within?.[argument];
    const template = step.with.get(argument);
    const written = listed ? valuesOf(tool, argument, listed) : template ? patternsOf(tool, argument, template) : [];
    const path = ["steps", step.id, listed ? "within" : "with", argument];
    if (!written) {
      const example = `within: { ${argument}: [${(tool === HTTP_TOOL && EXAMPLES[argument]) || "one, other-*"}] }`;
      errors.push({
        path,
        message: `is chosen by an expression, so list its choices or a pattern, as in ${example}`,
      });
      continue;
    }
    const patterns = written.map((pattern) => (isAddress(tool, argument) ? plainAddress(pattern) : pattern));
    const problems = tool === HTTP_TOOL ? patterns.flatMap((pattern) => problemWith(argument, pattern) ?? []) : [];
    errors.push(...problems.map((message) => ({ path, message })));
    if (patterns.length > 0) reach[argument] = [...new Set(patterns)].sort();
  }
  if (tool === HTTP_TOOL && step.with.has("connection") === step.with.has("url"))
    errors.push({ path: ["steps", step.id, "with"], message: "needs either connection or url" });
  return withDefaults(tool, reach);
}

export function isAddress(tool: string, argument: string): boolean {
  return tool === HTTP_TOOL && (argument === "path" || argument === "url");
}

/** Undefined if it could be anything. */
function patternsOf(tool: string, argument: string, template: Template): string[] | undefined {
  const constant = constantOf(template);
  if (constant !== undefined) return valuesOf(tool, argument, constant);
  if (template.kind !== "text" || !isAddress(tool, argument)) return undefined;
  const written = template.parts.map((part) => (typeof part === "string" ? part : HOLE)).join("");
  const [origin = ""] = (argument === "url" && /^[^/]*(\/\/[^/?]*)?/.exec(written)) || [];
  if (written.startsWith(HOLE) || origin.includes(HOLE)) return undefined;
  // Each value is encoded, so it stays within its step of the path.
  return [written.replace(new RegExp(`${HOLE}+`, "g"), "*")];
}

/** Without its query, and as a rule will read it, so that the person who approves it reads the same. */
function plainAddress(pattern: string): string {
  const address = pattern
    .trim()
    .replace(/[?#].*/s, "")
    .replace(/%2a/gi, "*")
    .replace(/\s/g, encodeURIComponent);
  return /^https?:\/\/[^/]+$/i.test(address) ? `${address}/` : address || "/";
}

function problemWith(argument: string, pattern: string): string | undefined {
  if (argument === "method") return parsePathRule(`${pattern} /`) ? undefined : `${pattern} is not an HTTP method`;
  if (argument === "connection") return undefined;
  const url = argument === "url" ? splitUrl(pattern) : undefined;
  if (argument === "url" && !(url && parseHostRule(`${url.host}:${url.port}`)))
    return "must be a URL that starts with https:// or http://, and holds no user or password";
  const path = url?.path ?? pattern;
  if (!path.startsWith("/")) return "must start with /";
  return climbs(path) ? "holds a .. step; write the path that it leads to" : undefined;
}
