import { waitAtMost } from "../../../mesh/pacing.ts";
import type { ModuleInfo, Tool } from "../../../proto/api/tools.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import type { ToolDeclaration } from "../../../proto/module/declaration.ts";
import { ConnectionSource } from "../../../proto/module/on-connection.ts";
import { isRemoteServer } from "../../../proto/module/spec.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Principal } from "../auth/principal.ts";
import type { Catalog } from "./catalog.ts";
import { currentVersion, versionsOf, viewOfVersion, whyUnapproved } from "./custom-versions.ts";
import type { CatalogEntry, DescribedEntry } from "./entry.ts";
import { ownSchemaOf, replySchemaOf } from "./mcp-output-schema.ts";

/** One module that hangs as it starts must not hold up the list of all. */
const DESCRIBE_TIMEOUT_MS = 10 * SECOND;
/** A remote server is waited for only until its first list, and may be down for long. */
const REMOTE_TIMEOUT_MS = 3 * SECOND;
const HIDDEN = "(set)";

function toolOf(
  module: string,
  { name, description, effect, idempotent, reach, input, output, operation, digest }: ToolDeclaration,
): Tool {
  return {
    name: `${module}.${name}`,
    description,
    effect,
    idempotent,
    reach,
    input,
    operation,
    ...(digest ? { output: replySchemaOf(output), mcp: true, mcpOutputSchema: ownSchemaOf(output) } : { output }),
  };
}

async function tryToDescribe(catalog: Catalog, entry: CatalogEntry): Promise<DescribedEntry | string> {
  let outcome: DescribedEntry | string = "it is still starting";
  const describing = catalog.describe(entry).catch(messageOf);
  await waitAtMost(
    isRemoteServer(entry.spec.source) ? REMOTE_TIMEOUT_MS : DESCRIBE_TIMEOUT_MS,
    describing.then((result) => (outcome = result)),
  );
  return outcome;
}

export async function viewOfModule(catalog: Catalog, workspace: string, name: string): Promise<ModuleInfo> {
  const { documents } = catalog;
  const view = await viewOfEntry(catalog, workspace, name);
  const custom = documents.get("custom-module", workspace, name);
  if (!custom) return view;
  const { version, source } = currentVersion(documents, custom);
  const versions = versionsOf(documents, custom).map((each) => viewOfVersion(documents, each));
  const problem = whyUnapproved(documents, custom);
  const unapproved = problem && ({ status: "unapproved", problem, given: {}, rights: {} } as const);
  return { ...view, version, package: source.custom, versions, ...unapproved };
}

async function viewOfEntry(catalog: Catalog, workspace: string, name: string): Promise<ModuleInfo> {
  const entry = catalog.find(workspace, name);
  if (!entry)
    throw new PcxError(
      "not_found",
      `workspace ${workspace} has no module ${name}; \`pcx module list\` shows those it has`,
    );
  const { spec, runsOn, labels, rights, enabled } = entry;
  const source = "package" in spec.source ? { builtIn: false, ...spec.source } : { builtIn: "builtIn" in spec.source };
  const about = {
    name,
    workspace,
    ...source,
    source: "connection" in spec.source ? ConnectionSource.parse(spec.source) : undefined,
    runsOn,
    labels: [...labels],
    given: { ...spec.grants },
    rights: "connection" in spec.source ? { connections: [spec.source.connection] } : rights,
    tools: [],
    events: [],
    settings: {},
    fileSettings: Object.keys(entry.settings ?? {}),
  };
  if (!enabled) return { ...about, status: "disabled" };
  const described = await tryToDescribe(catalog, entry);
  if (typeof described === "string") return { ...about, status: "unavailable", problem: described };

  const {
    version,
    description,
    grants,
    uses,
    tools,
    events,
    settings: schema,
    outage,
    withheld,
  } = described.declaration;
  const isPlain = (setting: string): boolean =>
    Object.hasOwn(schema.properties, setting) && !schema.properties[setting]?.writeOnly;
  const settings = Object.entries(described.settings ?? {}).map(([setting, value]) => [
    setting,
    isPlain(setting) ? value : HIDDEN,
  ]);
  return {
    ...about,
    status: described.refusal ? "refused" : outage ? "unavailable" : "ready",
    problem: described.refusal?.message ?? outage ?? withheld?.why,
    version,
    description,
    asked: { ...grants },
    uses,
    tools: tools.map((tool) => toolOf(name, tool)),
    events,
    settingsSchema: { ...schema },
    settings: Object.fromEntries(settings),
  };
}

/** Only the tools that the principal may call. A module that it has no right to is not even started. */
export async function listTools(catalog: Catalog, workspace: string, principal: Principal): Promise<Tool[]> {
  const names = catalog.names(workspace).filter((name) => principal.mayUse(name));
  const modules = await Promise.all(names.map((name) => viewOfModule(catalog, workspace, name)));
  // A remote server's tools stay listed through an outage, since many clients list only once.
  return modules
    .flatMap(({ status, tools }) => (status === "ready" || status === "unavailable" ? tools : []))
    .filter(({ name }) => principal.mayCall(name));
}
