import type { AskedConnection, Effect } from "../../proto/module/declaration.ts";
import type { AskedGrants } from "../../proto/module/grants.ts";
import type { SettingSchema } from "../../proto/module/settings.ts";
import type { Context } from "./context.ts";

interface SettingOptions extends Omit<SettingSchema, "writeOnly"> {
  readonly required?: boolean;
  /** Stored, handed to the module, and never shown again. */
  readonly secret?: boolean;
}

export interface ModuleOptions {
  readonly id: string;
  readonly version: string;
  readonly description?: string;
  /** A file below the module's `proto/` folder, or a file's URL. */
  readonly proto: string | URL;
  /** The modules that `ctx.host.call` may reach. */
  readonly uses?: readonly string[];
  /** The connections that a custom module asks to reach through `http`. */
  readonly connections?: readonly AskedConnection[];
  /** The directories that a custom module asks to reach through `files` and `git`. */
  readonly dirs?: readonly string[];
  readonly grants?: AskedGrants;
  /** Each event's name, with the full name of its message. */
  readonly events?: Readonly<Record<string, string>>;
  readonly settings?: Readonly<Record<string, SettingOptions>>;
  /** How many calls run at once; 8 by default. */
  readonly concurrency?: number;
  /** Runs handlers on this many threads, for calls that compute. Each loads the module afresh, and shares nothing. */
  readonly workers?: number;
}

export interface ToolOptions {
  /** By default the RPC's name, with a small first letter. */
  readonly name?: string;
  readonly effect: Effect;
  /** A second call with the same `ctx.idempotencyKey` does nothing more. */
  readonly idempotent?: boolean;
  /** The arguments that say what the tool acts on. A person approves their values in a workflow. */
  readonly reach?: readonly string[];
  /** The arguments that a caller must give. */
  readonly required?: readonly string[];
}

export type Handler<Request, Reply> = (ctx: Context, request: Request) => Promise<Reply> | Reply;
