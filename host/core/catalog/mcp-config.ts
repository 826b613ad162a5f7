/** What the configuration says of a module that is an MCP server. */
import { matchesName } from "../../../access/wildcards.ts";
import type { ModuleShape } from "../../../proto/module/config.ts";
import { Effect } from "../../../proto/module/declaration.ts";
import { isObject, type JsonObject } from "../../../proto/module/json.ts";
import type { ServerSource } from "../../../proto/module/mcp-server.ts";
import { RELAY_URL } from "../../../proto/module/relay.ts";

/** `env` is what was sealed. */
export function serverSourceOf({ command, args = [], code = [] }: ModuleShape, env: JsonObject = {}): ServerSource {
  const variables = Object.entries(env).map(([name, value]) => [name, textOf(value)]);
  return { command: command as string, args: args.map(textOf), code, env: Object.fromEntries(variables) };
}

function textOf(value: unknown): string {
  return isObject(value) ? `${RELAY_URL}/c/${value.connection}` : String(value);
}

/** Of the patterns that match, the first decides. */
export function effectOf({ effect = Effect.EXTERNAL }: ModuleShape, tool: string): Effect {
  if (typeof effect === "string") return effect;
  return Object.entries(effect).find(([pattern]) => matchesName(pattern, tool))?.[1] ?? Effect.EXTERNAL;
}
