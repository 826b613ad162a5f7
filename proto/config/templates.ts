/** A template holds what many connections share, and each that `extends` it gives the rest. */
import { z } from "zod";
import { lowerCased, Name } from "../fields.ts";
import { asWritten } from "../models/providers.ts";
import { isObject } from "../module/json.ts";
import { check, type Path, type ValidationError } from "../validation.ts";
import { ConnectionSpec } from "./connection.ts";

const Part = z.record(z.string(), z.unknown()).optional();

/** Any of a connection's keys. They are checked in full once joined with a connection's own. */
export const ConnectionTemplate = z.strictObject({
  ...ConnectionSpec.shape,
  url: ConnectionSpec.shape.url.optional(),
  auth: Part.describe("Any of the keys of `auth`. Write-only."),
  tls: Part,
});
export type ConnectionTemplate = z.infer<typeof ConnectionTemplate>;

export const Extension = ConnectionTemplate.extend({ extends: Name.describe("A template of pcx.yaml.") });
export type Extension = z.infer<typeof Extension>;

export const WholeConnection = asWritten(ConnectionSpec);
export const DeclaredConnection = z.union([WholeConnection, Extension]);
export type DeclaredConnection = ConnectionSpec | Extension;

/**
 * Mappings are joined key by key. Lists and all else are replaced, and so is an `auth` of another type. `confirm` is only
 * added to, since a rule that is lost lets requests through.
 */
export function joined(template: ConnectionTemplate, { extends: _, ...own }: Extension): Record<string, unknown> {
  const whole: Record<string, unknown> = { ...template };
  for (const [key, value] of Object.entries(own)) {
    const shared = whole[key];
    const joins = isObject(shared) && isObject(value) && (key !== "auth" || isSameType(shared, value));
    whole[key] = joins ? { ...(key === "headers" ? without(shared, value) : shared), ...value } : value;
  }
  if (Array.isArray(template.confirm) && Array.isArray(own.confirm)) {
    const rules = [...template.confirm, ...own.confirm];
    whole.confirm = [...new Map(rules.map((rule) => [JSON.stringify(rule), rule])).values()];
  }
  return whole;
}

function isSameType(shared: Record<string, unknown>, { type = shared.type }: Record<string, unknown>): boolean {
  return lowerCased(type) === lowerCased(shared.type);
}

function without(headers: object, others: object): object {
  const taken = Object.keys(others).map((name) => name.toLowerCase());
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !taken.includes(name.toLowerCase())));
}

export function noSuchTemplate(name: string): string {
  return `there is no template ${name}; declare it under templates in pcx.yaml`;
}

/** Each is placed where the value was written: in the template, or in the connection. */
export function errorsInExtensions(workspace: {
  readonly templates?: Record<string, ConnectionTemplate> | undefined;
  readonly connections?: Record<string, DeclaredConnection> | undefined;
}): ValidationError[] {
  const { templates = {}, connections = {} } = workspace;
  return Object.entries(connections).flatMap(([name, own]) => {
    if (!("extends" in own)) return [];
    const template = Object.hasOwn(templates, own.extends) && templates[own.extends];
    if (!template) return { path: ["connections", name, "extends"], message: noSuchTemplate(own.extends) };
    return (check(WholeConnection, joined(template, own)).errors ?? []).map(({ path, message }) => {
      const isShared = valueAt(own, path) === undefined && valueAt(template, path) !== undefined;
      return { path: [...(isShared ? ["templates", own.extends] : ["connections", name]), ...path], message };
    });
  });
}

export function valueAt(value: unknown, path: Path): unknown {
  return path.reduce((within, key) => (within as Record<PropertyKey, unknown> | undefined)?.[key], value);
}
