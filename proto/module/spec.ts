import { z } from "zod";
import { PcxError } from "../failure.ts";
import { MINUTE, MiB } from "../units.ts";
import type { Grants } from "./grants.ts";
import { ServerSource } from "./mcp-server.ts";
import { ConnectionSource } from "./on-connection.ts";
import { CustomSource, Sha256 } from "./runtimes.ts";

/** Bounds on a module's process, and on each program that it runs. */
export interface ModuleLimits {
  readonly memoryBytes: number;
  readonly openFiles: number;
  /** Processes and threads together. */
  readonly processes: number;
  readonly scratchBytes: number;
  /** How long the process is kept with no call. */
  readonly idleMs: number;
}

export const DEFAULT_MODULE_LIMITS: ModuleLimits = {
  memoryBytes: 256 * MiB,
  openFiles: 1024,
  processes: 256,
  scratchBytes: 256 * MiB,
  idleMs: 5 * MINUTE,
};

/** `package` is the blob hash of what `packFolder` made of an operator's own module. */
export type ModuleSource =
  { readonly builtIn: string } | { readonly package: string } | CustomSource | ServerSource | ConnectionSource;

/** Local or remote. */
export function isMcpServer(source: ModuleSource): boolean {
  return "command" in source || isRemoteServer(source);
}

export function isRemoteServer(source: ModuleSource): boolean {
  return "connection" in source && source.kind === "mcp";
}

/** All that a node needs to run a module. It comes with every request, since a node holds no configuration. */
export interface ModuleSpec {
  readonly workspace: string;
  /** The MODULE in MODULE.TOOL. */
  readonly name: string;
  readonly source: ModuleSource;
  readonly grants: Grants;
  readonly limits?: Partial<ModuleLimits>;
  /** It reaches the gateway through its node. */
  readonly relay?: true | undefined;
  /** Its tunnels may be intercepted, so its process must trust the CA. */
  readonly trustsCa?: true | undefined;
}

/** Our own code, given no way to touch the machine. */
export function runsWithoutSandbox({ source, grants, relay }: ModuleSpec): boolean {
  return (
    "builtIn" in source && !relay && ![grants.files, grants.processes, grants.network].some((list) => list?.length)
  );
}

const text = z.string().min(1);
const bound = z.int().positive().optional();

const spec: z.ZodType<ModuleSpec> = z.object({
  workspace: text,
  name: text,
  source: z.union([
    z.object({ builtIn: z.string().regex(/^[a-z][a-z0-9-]*$/) }),
    z.object({ package: Sha256 }),
    CustomSource,
    ServerSource,
    ConnectionSource,
  ]),
  grants: z.object({
    memory: z.boolean().optional(),
    conversations: z.boolean().optional(),
    models: z.boolean().optional(),
    files: z.array(z.object({ name: text, path: text.startsWith("/"), write: z.boolean().optional() })).optional(),
    processes: z.array(text).optional(),
    network: z.array(text).optional(),
  }),
  limits: z
    .object({ memoryBytes: bound, openFiles: bound, processes: bound, scratchBytes: bound, idleMs: bound })
    .optional(),
  relay: z.literal(true).optional(),
  trustsCa: z.literal(true).optional(),
});

export function parseSpec(value: unknown): ModuleSpec {
  const result = spec.safeParse(value);
  if (result.success) return result.data;
  const problems = result.error.issues.map(({ path, message }) => `${z.core.toDotPath(path)}: ${message}`);
  throw new PcxError("invalid", `the module's configuration is wrong at ${problems.join("; ")}`);
}
