import { allowsModel } from "../../../access/name-rules.ts";
import type { ConnectionDocument } from "../../../proto/config/documents.ts";
import { parseObject } from "../../../proto/module/json.ts";
import { SECOND } from "../../../proto/units.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import type { Principal } from "../../policy/principal.ts";
import { isOffered } from "../asked.ts";
import { objectsIn, textOf } from "../wire/json.ts";
import { FIRST_VERSION } from "./call.ts";
import { answerWith, providerRequest, type UnifiedDeps } from "./provider-request.ts";
import { PROVIDER_APIS, rootOf } from "./providers.ts";
import { targetsOf } from "./targets.ts";

export const MAX_PROVIDERS_ASKED = 50;
export const WAIT_MS = 10 * SECOND;

const isName = (pattern: string): boolean => !pattern.includes("*");

/** The aliases and models that the sender may use. A provider that could not say is named under `errors`. */
export async function listModels(parent: RequestContext, deps: UnifiedDeps): Promise<void> {
  const { principal } = parent;
  const { workspace, rules } = principal;
  const errors: string[] = [];
  let asked = 0;

  async function modelsOf(connection: ConnectionDocument): Promise<string[]> {
    const { name, provider, models, prices = {} } = connection;
    const path = provider && PROVIDER_APIS[provider].listPath;
    const named = [...(models ?? []), ...Object.keys(prices)].filter(isName);
    if (!path || models?.every(isName)) return named;
    const answer =
      ++asked > MAX_PROVIDERS_ASKED
        ? `only ${MAX_PROVIDERS_ASKED} providers are asked; name its models in the configuration`
        : await askProvider(parent, connection, path, deps);
    if (typeof answer !== "string") return [...named, ...answer];
    errors.push(`${name}: ${answer}`);
    return named;
  }

  const models = providersOf(principal, deps).map(async (connection) =>
    [...new Set(await modelsOf(connection))]
      .filter((model) => isOffered(connection.models, model) && allowsModel(rules.models, connection.name, model))
      .map((model) => entryOf(`${connection.name}/${model}`, connection.provider)),
  );
  const aliases = deps.documents
    .list("alias", workspace)
    .filter((alias) => targetsOf(rules, alias.name, alias).some(({ isUsable }) => isUsable))
    .map(({ name }) => entryOf(name, "pcx"));
  const data = [...aliases, ...(await Promise.all(models)).flat()];
  answerWith(parent, 200, { object: "list", data, ...(errors.length > 0 && { errors }) });
}

export function providersOf({ workspace, rules }: Principal, { documents, policy }: UnifiedDeps): ConnectionDocument[] {
  return documents
    .list("connection", workspace)
    .filter(({ name, provider }) => provider && rules.has(name) && !policy.connections.isDisabled(workspace, name));
}

function entryOf(id: string, owner: string | undefined): object {
  return { id, object: "model", created: 0, owned_by: owner };
}

/** Its models, or why there is no list. */
async function askProvider(
  parent: RequestContext,
  connection: ConnectionDocument,
  path: string,
  deps: UnifiedDeps,
): Promise<string[] | string> {
  const headers = connection.provider === "anthropic" ? ["anthropic-version", FIRST_VERSION] : [];
  const { request, options } = providerRequest(parent, connection.name, { target: rootOf(connection) + path, headers });
  const timeout = { ms: WAIT_MS, detail: `it gave no list in ${WAIT_MS} ms` };
  const { record, reply } = await deps.fetcher.fetch(request, { ...options, timeout });
  if (!reply) return record.detail ?? "it gave no reply";
  const { data } = parseObject(reply.body.toString()) ?? {};
  if (reply.status !== 200 || !Array.isArray(data)) return `it answered ${reply.status}, with no list of models`;
  const ids = objectsIn(data).flatMap(({ id }) => textOf(id) || []);
  return connection.provider === "gemini" ? ids.map((id) => id.replace(/^models\//, "")) : ids;
}
