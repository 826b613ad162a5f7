/** The connections that remote MCP servers and OpenAPI modules run on. */
import { connectionSourceOf } from "../module/on-connection.ts";
import type { ValidationError } from "../validation.ts";
import { isMailUrl } from "./mail.ts";
import { reservationsIn } from "./reserved-connections.ts";
import { joined, valueAt } from "./templates.ts";

type Declared = Parameters<typeof reservationsIn>[0] & {
  readonly modules?: Record<string, Parameters<typeof connectionSourceOf>[0]> | undefined;
};

/** Such a module lends its connection to whoever may call its tools, so only the file may say what that connection is. */
export function errorsInModuleConnections(declared: Declared): ValidationError[] {
  return Object.entries(declared.modules ?? {}).flatMap(([module, config]) => {
    const source = connectionSourceOf(config);
    const message = source && problemWith(source.connection, declared);
    return message ? { path: ["modules", module, source.kind, "connection"], message } : [];
  });
}

function problemWith(name: string, declared: Declared): string | undefined {
  const { connections = {}, templates = {} } = declared;
  const own = Object.hasOwn(connections, name) && connections[name];
  if (!own) return `names the connection ${name}; declare it under connections, in the same workspace`;
  const whole = "extends" in own ? joined(templates[own.extends] ?? {}, own) : own;
  const logsInToVault = /^vault-/i.test(`${valueAt(whole, ["auth", "type"])}`);
  const reservedFor = logsInToVault ? "secrets" : reservationsIn(declared).get(name);
  if (reservedFor)
    return `names ${name}, which is reserved for ${reservedFor}; give the module a connection of its own`;
  return isMailUrl(`${whole.url}`) ? `names ${name}, which is a mail server` : undefined;
}
