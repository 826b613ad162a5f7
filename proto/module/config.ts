import { z } from "zod";
import { HostPattern, Intercept, RightsSpec } from "../config/caller.ts";
import { checkedText, listOf, Name, NamePattern, numeric, PositiveWait, Size } from "../fields.ts";
import { isJsonNumber } from "../json.ts";
import { Effect } from "./declaration.ts";
import { RemoteServer } from "./on-connection.ts";
import { OpenApiConfig, OpenApiShape } from "./openapi.ts";

export const ModuleName = z
  .string()
  .regex(
    /^(post-cortex\.)?[a-z][a-z0-9-]{0,63}$/,
    "a module's name is a small letter, then up to 63 small letters, digits or '-'",
  );

const GivenGrants = z.strictObject({
  memory: z.boolean().optional().describe("To write to the memory module."),
  conversations: z.boolean().optional(),
  models: z.boolean().optional(),
  files: listOf(z.strictObject({ name: Name, path: z.string().startsWith("/"), write: z.boolean().optional() })).refine(
    (files = []) => new Set(files.map(({ name }) => name)).size === files.length,
    "two directories have one name",
  ),
  processes: listOf(z.string().min(1).max(1000)).describe("Programs, by name or absolute path."),
  network: listOf(HostPattern),
});

/** What a module may reach when it is itself the sender of a call. */
const OwnRights = RightsSpec.pick({
  connections: true,
  hosts: true,
  denyHosts: true,
  private: true,
  models: true,
  dirs: true,
});

const Bounds = z.strictObject({
  memory: Size.optional().describe("Default: 256MB."),
  openFiles: numeric(z.int().min(64)).optional().describe("Default: 1024."),
  processes: numeric(z.int().min(16)).optional().describe("Processes and threads. Default: 256."),
  scratch: Size.optional().describe("Default: 256MB."),
  idle: PositiveWait.optional().describe("How long its process is kept with no call. Default: 5min."),
});

const Scalar = z.union([z.string(), z.number(), z.boolean()]);
const Argument = z.preprocess(
  (value) => (isJsonNumber(value) && typeof value !== "number" ? String(value) : value),
  Scalar.refine((value) => !String(value).includes("\0"), "cannot hold a NUL"),
);
/** Stands for the URL at which the server reaches that connection with no key. */
const ConnectionAddress = z.strictObject({ connection: Name });
const Command = checkedText((command) => {
  if (/(^|\/)(npx|uvx|pnpx|bunx|pipx|docker)(\s|$)/.test(command))
    return "that fetches code at each start, which the sandbox refuses; install the server, and name its own program";
  return /^(\/[^\0]+|[\w.+-]+)$/.test(command) ? undefined : "write one program, and put its arguments under args";
});

const ServerShape = z.strictObject({
  command: Command.optional().describe("An MCP server that speaks on standard input and output."),
  args: listOf(z.union([Argument, ConnectionAddress])),
  code: listOf(z.string().startsWith("/")).describe("Folders that the server reads to run."),
  effect: z
    .union(
      [z.enum(Effect), z.record(NamePattern, z.enum(Effect))],
      "write read, write or external, or one for each tool",
    )
    .optional()
    .describe("Of the server's tools, or by their names. Default: external."),
});

/** The part of a module's configuration that is stored as it is written. */
export const ModuleShape = OwnRights.extend({
  ...ServerShape.shape,
  mcp: RemoteServer.optional().describe("A remote MCP server, which a gateway reaches on a connection."),
  openapi: OpenApiShape.optional(),
  enabled: z.boolean().optional().describe("Default: true."),
  grants: GivenGrants.optional().describe("For a built-in, these replace the catalog's, kind by kind."),
  intercept: Intercept,
  uses: listOf(ModuleName).describe("If given, the module is refused when it declares that it uses any other."),
  labels: listOf(Name).describe("It runs only on nodes that have all of these."),
  limits: Bounds.optional(),
});
export type ModuleShape = z.infer<typeof ModuleShape>;

/** For each kind of module that runs in a gateway, by its own key: the others that it takes. */
const KEYS_BY_KIND: Readonly<Record<string, readonly string[]>> = {
  mcp: ["effect", "enabled"],
  openapi: ["effect", "enabled"],
};

export const ModuleConfig = ModuleShape.extend({
  path: z.string().min(1).optional().describe("The folder of a module of your own. The command line packs it."),
  package: z.base64().optional().describe("That folder as a gzipped tar."),
  openapi: OpenApiConfig.optional().describe("Operations of an API, as tools on a connection."),
  settings: z.record(z.string(), Scalar).optional(),
  env: z
    .record(z.string().regex(/^[A-Za-z_]\w*$/), z.union([Argument, ConnectionAddress]))
    .optional()
    .describe("The server's variables. Stored sealed."),
}).superRefine((config, context) => {
  const refuse = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
  const keys = Object.entries(config).flatMap(([key, value]) => (value === undefined ? [] : key));
  const kind = keys.find((key) => Object.hasOwn(KEYS_BY_KIND, key));
  const { effect = {}, grants, connections } = config;
  const effects = typeof effect === "string" ? [effect] : Object.values(effect);
  if (config.openapi && effects.includes(Effect.WRITE))
    refuse("effect", "an operation of an API is a read or external; write one of those");
  if (kind) {
    for (const key of keys.filter((each) => each !== kind && !KEYS_BY_KIND[kind]?.includes(each)))
      refuse(key, `does not go with ${kind}, which runs in a gateway on its one connection; remove it`);
    return;
  }
  const isServer = config.command !== undefined;
  for (const key of isServer ? ["path", "package", "settings", "uses"] : ["args", "code", "effect", "env"]) {
    if (config[key as keyof typeof config] === undefined) continue;
    refuse(key, isServer ? "is not for an MCP server; remove it" : "is only for an MCP server; add its command");
  }
  const given = connections?.map((right) => (typeof right === "string" ? right : right.name)) ?? [];
  for (const key of ["args", "env"] as const) {
    for (const value of Object.values(config[key] ?? {})) {
      if (typeof value === "object" && !given.some((name) => name === value.connection || name.includes("*")))
        refuse(key, `names the connection ${value.connection}; add that to the module's connections`);
    }
  }
  if ((grants?.network?.length || connections?.length) && effects.some((each) => each !== Effect.EXTERNAL))
    refuse("effect", "a server with a network grant or a connection is always external; remove one or the other");
});
export type ModuleConfig = z.infer<typeof ModuleConfig>;

export const NodeConfig = z.strictObject({ labels: listOf(Name) });
export type NodeConfig = z.infer<typeof NodeConfig>;
