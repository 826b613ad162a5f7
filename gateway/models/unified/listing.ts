import type { ConnectionDocument } from "../../../proto/documents.ts";
import { parseObject } from "../../../proto/module/json.ts";
import { SECOND } from "../../../proto/units.ts";
import { CollectedReply } from "../../pipeline/collected-reply.ts";
import type { Connection } from "../../policy/connection.ts";
import { isListed, isOffered } from "../asked.ts";
import type { ModelsVisit } from "../door.ts";
import { objectsIn, textOf } from "../wire/json.ts";
import type { UnifiedParts } from "./api.ts";
import { admitToProvider, answerWith, requestTo } from "./provider-request.ts";
import { targetsOf } from "./targets.ts";

const MAX_PROVIDERS_ASKED = 50;
const WAIT_MS = 10 * SECOND;

const isName = (pattern: string): boolean => !pattern.includes("*");

/** The aliases and models that the sender may use. A provider that could not say is named under `errors`. */
export async function listModels(parts: UnifiedParts, visit: ModelsVisit): Promise<void> {
  const { documents, policy } = parts;
  const { exchange, sender } = visit;
  const { workspace } = exchange.record;
  const errors: string[] = [];
  let asked = 0;

  async function modelsOf({ name, models, prices = {} }: ConnectionDocument): Promise<string[]> {
    const named = [...(models ?? []), ...Object.keys(prices)].filter(isName);
    if (models?.every(isName)) return named;
    const answer =
      ++asked > MAX_PROVIDERS_ASKED
        ? `only ${MAX_PROVIDERS_ASKED} providers are asked; name its models in the configuration`
        : await askProvider(parts, visit, name);
    if (typeof answer !== "string") return [...named, ...answer];
    errors.push(`${name}: ${answer}`);
    return named;
  }

  const providers = documents
    .list("connection", workspace)
    .filter(({ name, provider }) => provider && sender.has(name) && !policy.connections.isDisabled(workspace, name));
  const models = providers.map(async (connection) =>
    [...new Set(await modelsOf(connection))]
      .filter((model) => isOffered(connection.models, model) && isListed(sender.models, connection.name, model))
      .map((model) => entryOf(`${connection.name}/${model}`, connection.provider)),
  );
  const aliases = documents
    .list("alias", workspace)
    .filter(({ name, targets }) => targetsOf(sender, name, targets).some(({ isUsable }) => isUsable))
    .map(({ name }) => entryOf(name, "pcx"));
  const data = [...aliases, ...(await Promise.all(models)).flat()];
  answerWith(exchange, 200, { object: "list", data, ...(errors.length > 0 && { errors }) });
}

function entryOf(id: string, owner: string | undefined): object {
  return { id, object: "model", created: 0, owned_by: owner };
}

/** Its models, or why there is no list. */
async function askProvider(parts: UnifiedParts, visit: ModelsVisit, name: string): Promise<string[] | string> {
  const collected = new CollectedReply();
  const exchange = parts.exchanges.beginFor(visit.exchange, collected);
  collected.exchange = exchange;
  const late = setTimeout(
    () => exchange.fail({ code: "timeout", detail: `it gave no list in ${WAIT_MS} ms` }),
    WAIT_MS,
  );
  admitToProvider(parts, visit, exchange, name, "list", (permit, path) =>
    parts.outbound.send(exchange, permit, requestTo(permit.connection as Connection, "GET", path, visit.headers)),
  );
  const { record, reply } = await collected.outcome;
  clearTimeout(late);
  if (!reply) return record.detail ?? "it gave no reply";
  const { data } = parseObject(reply.body.toString()) ?? {};
  if (reply.status !== 200 || !Array.isArray(data)) return `it answered ${reply.status}, with no list of models`;
  return objectsIn(data).flatMap(({ id }) => textOf(id) || []);
}
