import type { Ask } from "../../../proto/api/approvals.ts";
import type { RightsSpec } from "../../../proto/config/caller.ts";
import type { ModuleDocument, Named } from "../../../proto/config/documents.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import type { Tier } from "../../../proto/fleet/report.ts";
import { parseJson } from "../../../proto/json.ts";
import type { RunningModule } from "../../../proto/module/call.ts";
import type { ModuleConfig } from "../../../proto/module/config.ts";
import { type Declaration, Effect, shortName } from "../../../proto/module/declaration.ts";
import type { Grants } from "../../../proto/module/grants.ts";
import { missingGrants } from "../../../proto/module/grants.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import { connectionSourceOf } from "../../../proto/module/on-connection.ts";
import { hasRelay } from "../../../proto/module/relay.ts";
import { resolveSettings } from "../../../proto/module/settings.ts";
import type { ModuleSpec } from "../../../proto/module/spec.ts";
import { parseDuration, parseSize } from "../../../proto/units.ts";
import { serverSourceOf } from "./mcp-config.ts";
import type { LoadApiTools } from "./openapi-entry.ts";
import { stillDeclared } from "./saved-settings.ts";

/** One module as one workspace has it: what it is, and what it was given. */
export interface CatalogEntry {
  readonly spec: ModuleSpec;
  readonly runsOn: Tier;
  readonly enabled: boolean;
  readonly labels: readonly string[];
  /** What it may reach as a sender. */
  readonly rights: RightsSpec;
  /** If set, the only modules that it may declare that it uses. */
  readonly mayUse: readonly string[] | undefined;
  readonly settings: JsonObject | undefined;
  /** The settings that were saved through the API. */
  readonly saved?: JsonObject | undefined;
  readonly custom?: CustomFacts;
  /** Of an OpenAPI module. */
  readonly api?: LoadApiTools | undefined;
}

export interface CustomFacts {
  /** The blob that holds its declaration. */
  readonly trial: string;
  /** All that it can touch beyond its own process. */
  readonly reach: readonly Ask[];
}

/** An entry, with what the module says of itself. */
export interface DescribedEntry extends CatalogEntry {
  readonly declaration: Declaration;
  /** Why none of its tools may be called. */
  readonly refusal: PcxError | undefined;
}

/** Whether the configuration says what the module is. If not, it only sets up a built-in. */
export function isOwnModule(config: ModuleConfig | ModuleDocument): boolean {
  return config.package !== undefined || config.command !== undefined || connectionSourceOf(config) !== undefined;
}

export function entryOf(
  { workspace, name }: Named,
  builtIn: BuiltIn | undefined,
  document: ModuleDocument | undefined,
  settings: JsonObject | undefined,
): CatalogEntry {
  const {
    grants,
    uses,
    labels = [],
    limits = {},
    enabled = true,
    connections,
    hosts,
    denyHosts,
    models,
    dirs,
  } = document ?? {};
  const bounds = {
    memoryBytes: limits.memory === undefined ? undefined : parseSize(limits.memory),
    scratchBytes: limits.scratch === undefined ? undefined : parseSize(limits.scratch),
    idleMs: limits.idle === undefined ? undefined : parseDuration(limits.idle),
    openFiles: limits.openFiles,
    processes: limits.processes,
  };
  const server = document?.command === undefined ? undefined : serverSourceOf(document, settings);
  const onConnection = document && connectionSourceOf(document);
  const source =
    server ?? onConnection ?? (document?.package === undefined ? { builtIn: name } : { package: document.package });
  const runsOn = onConnection ? "gateway" : (builtIn?.runsOn ?? "node");
  const relay = (runsOn === "node" && document && hasRelay(document)) || undefined;
  const trustsCa = connections?.length ? relay : undefined;
  return {
    spec: { workspace, name, source, grants: { ...builtIn?.grants, ...grants }, limits: bounds, relay, trustsCa },
    runsOn,
    enabled,
    labels,
    rights: { connections, hosts, denyHosts, private: document?.private, models, dirs },
    mayUse: uses?.map(shortName),
    settings: server ? undefined : settings,
  };
}

export function withDeclaration(entry: CatalogEntry, declared: Declaration): DescribedEntry {
  // Any tool of a process that has the network may dial out, whatever it declares.
  const tools = entry.spec.relay
    ? declared.tools.map((tool) => ({ ...tool, effect: Effect.EXTERNAL }))
    : declared.tools;
  const declaration = { ...declared, tools };
  const fromFile = entry.settings && asDeclared(entry.settings, declaration);
  const settings = entry.saved ? { ...stillDeclared(entry.saved, declaration.settings), ...fromFile } : fromFile;
  return { ...entry, settings, declaration, refusal: whyRefused({ ...entry, settings }, declaration) };
}

/** `${NAME}` gives text, whatever the setting's type. */
function asDeclared(settings: JsonObject, { settings: { properties } }: Declaration): JsonObject {
  const typed = Object.entries(settings).map(([name, value]) => {
    const isSpelledOut =
      typeof value === "string" &&
      properties[name]?.type !== "string" &&
      /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(value);
    return [name, isSpelledOut ? parseJson(value) : value];
  });
  return Object.fromEntries(typed);
}

function whyRefused({ spec, mayUse, settings }: CatalogEntry, declaration: Declaration): PcxError | undefined {
  const { name } = spec;
  const unlisted = declaration.uses.map(shortName).filter((used) => mayUse && !mayUse.includes(used));
  const missing = [...missingGrants(declaration.grants, spec.grants), ...unlisted.map((used) => `uses: ${used}`)];
  if (missing.length > 0) {
    return new PcxError(
      "denied",
      `denied: module ${name} asks for more than it was given (${missing.join(", ")}); give that under modules.${name}`,
    );
  }
  try {
    resolveSettings(declaration.settings, settings);
    return undefined;
  } catch (error) {
    return new PcxError("unavailable", `module ${name} cannot run: ${messageOf(error)}; fix modules.${name}.settings`);
  }
}

/** A module that ships with pcx. The command line lists them, since a host imports none. */
export interface BuiltIn {
  readonly runsOn: Tier;
  /** What it is given until the configuration says otherwise. */
  readonly grants: Grants;
  /** The host takes its declaration from this, and calls it only if it runs on the host. */
  load(): Promise<RunningModule>;
}

export type BuiltIns = ReadonlyMap<string, BuiltIn>;
