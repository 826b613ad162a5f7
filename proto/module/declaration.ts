import type { AskedGrants } from "./grants.ts";
import type { JsonObject } from "./json.ts";
import type { SettingsSchema } from "./settings.ts";

/** What a tool does. Listed from the weakest to the strongest. */
export const Effect = { READ: "read", WRITE: "write", EXTERNAL: "external" } as const;
export type Effect = (typeof Effect)[keyof typeof Effect];

export interface ToolDeclaration {
  /** Without the module's name. */
  readonly name: string;
  /** Such as `/example.greet.v1.Greeter/Greet`. */
  readonly rpc: string;
  readonly description: string;
  readonly effect: Effect;
  /** A second call with the same idempotency key does nothing more, so a call whose reply was lost may be repeated. */
  readonly idempotent: boolean;
  /** The arguments that say what the tool acts on. A person approves their values in a workflow. */
  readonly reach: readonly string[];
  /** What a custom module's tool can touch whatever its arguments, in plain words. The host adds this. */
  readonly through?: readonly string[];
  /** JSON Schemas. */
  readonly input: JsonObject;
  readonly output: JsonObject;
  /** Of an OpenAPI module's tool: its method and path. */
  readonly operation?: string;
  /** Added by a host, to an MCP server's tool: its `digestOfTool`, as approved. */
  readonly digest?: string;
}

interface EventDeclaration {
  readonly name: string;
  readonly description: string;
  /** A JSON Schema. */
  readonly payload: JsonObject;
}

/** A connection's name, alone or with the methods and paths that are wanted on it, such as `GET /repos/**`. */
export type AskedConnection = string | { readonly name: string; readonly allow: readonly string[] };

/** All that a module says about itself, as plain JSON. One that comes from a process must pass `parseDeclaration`. */
export interface Declaration {
  readonly id: string;
  readonly version: string;
  readonly description: string;
  /** Calls that run at once. */
  readonly concurrency: number;
  readonly tools: readonly ToolDeclaration[];
  readonly events: readonly EventDeclaration[];
  readonly grants: AskedGrants;
  /** The ids of the modules that it calls. */
  readonly uses: readonly string[];
  /** What a custom module asks to reach through `http` and `files`. Approving it gives them. */
  readonly connections?: readonly AskedConnection[] | undefined;
  readonly dirs?: readonly string[] | undefined;
  readonly settings: SettingsSchema;
  /** Added by a host: an MCP server's tools that are not approved, and so are not in `tools`. */
  readonly withheld?: { readonly tools: readonly string[]; readonly why: string } | undefined;
  /** Added by a host: why a remote MCP server gave no list when it was last asked. This is its earlier one. */
  readonly outage?: string | undefined;
}

const BUILT_IN_PREFIX = "post-cortex.";

/** The MODULE in MODULE.TOOL: `memory` for `post-cortex.memory`. */
export function shortName(id: string): string {
  return id.startsWith(BUILT_IN_PREFIX) ? id.slice(BUILT_IN_PREFIX.length) : id;
}
