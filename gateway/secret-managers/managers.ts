/** Reads secrets from Vault and from AWS Secrets Manager. No error here quotes a value. */
import { withoutBlankLines } from "../../files/text-file.ts";
import { ConnectionSecretKeys } from "../../proto/config/connection.ts";
import {
  managerOf,
  referencesIn,
  type SecretKeys,
  type SecretReference,
  sourceOf,
  withValues,
} from "../../proto/config/secret-reference.ts";
import { valueAt } from "../../proto/config/templates.ts";
import { PcxError } from "../../proto/failure.ts";
import type { FetchRequest } from "../../proto/gateway/rpc.ts";
import { stringifyJson } from "../../proto/json.ts";
import type { HttpOutcome } from "../../proto/module/http-port.ts";
import { isObject, parseObject } from "../../proto/module/json.ts";
import { check, describeValidationError } from "../../proto/validation.ts";
import type { Fields } from "../credentials/grant.ts";
import { fieldsOf, quoteError } from "../credentials/reply-fields.ts";
import { VAULT_REQUEST, vaultTarget } from "../credentials/types/vault.ts";
import type { Connections } from "../policy/connections.ts";
import { FETCH_TIMEOUT_MS } from "./secret-source.ts";

export interface ManagerDeps {
  readonly connections: Connections;
  send(request: Omit<FetchRequest, "op">): Promise<HttpOutcome>;
}

/** AWS keeps text, which may be JSON, and Vault keeps fields. */
type Secret = string | Fields;

const GET_SECRET_VALUE: [string, string][] = [
  ["Content-Type", "application/x-amz-json-1.1"],
  ["X-Amz-Target", "secretsmanager.GetSecretValue"],
];

/** The value of each reference, in the order of `referencesIn`. They pass the checks that typed values do. */
export async function fetchValues(workspace: string, keys: SecretKeys, deps: ManagerDeps): Promise<string[]> {
  const references = referencesIn(keys);
  const secrets = new Map<string, Promise<Secret>>();
  const texts = await Promise.all(
    references.map(async ({ reference }) => {
      const source = sourceOf(reference);
      const secret = secrets.get(source) ?? fetchSecret(workspace, reference, deps);
      secrets.set(source, secret);
      return withoutBlankLines(fieldOf(await secret, reference).replace(/^\ufeff/, ""));
    }),
  );
  const checked = check(ConnectionSecretKeys, withValues(keys, texts));
  if (!checked.errors) return references.map(({ path }) => valueAt(checked.value, path) as string);
  const why = checked.errors.map(describeValidationError).join("; ");
  throw new PcxError("invalid", `what ${[...secrets.keys()].join(" and ")} holds cannot be used (${why})`);
}

async function fetchSecret(workspace: string, reference: SecretReference, deps: ManagerDeps): Promise<Secret> {
  const connection = managerOf(reference);
  const url = new URL(deps.connections.get(workspace, connection)?.document.url ?? "about:blank");
  const request =
    "vault" in reference
      ? { method: "GET", target: vaultTarget(url, reference.path), headers: [VAULT_REQUEST] }
      : { method: "POST", target: "/", headers: GET_SECRET_VALUE, body: JSON.stringify({ SecretId: reference.id }) };
  const { record, reply } = await deps.send({
    workspace,
    connection,
    purpose: "secrets",
    timeoutMs: FETCH_TIMEOUT_MS,
    ...request,
  });
  const source = sourceOf(reference);
  if (!reply) throw new PcxError("unavailable", `${source} cannot be read: ${record.detail}`);
  const text = Buffer.from(reply.body).toString();
  if (reply.status !== 200) {
    const fields = fieldsOf(text);
    const answer = `${reply.status}${quoteError(fields, []) ?? ""}`;
    throw new PcxError("unavailable", `${source} answered ${answer}${adviceOn(reply.status, fields, reference)}`);
  }
  // The value would have stars in it.
  if (record.masked) throw new PcxError("invalid", `${source} holds the credential of ${connection}; keep that apart`);
  const secret = ("vault" in reference ? vaultSecretIn : awsSecretIn)(parseObject(text) ?? {});
  if (secret !== undefined) return secret;
  throw new PcxError("unavailable", `${source} answered with no secret; check the url of ${connection}`);
}

function adviceOn(status: number, { data }: Fields, reference: SecretReference): string {
  if (!("vault" in reference)) return "";
  if (status === 404 && isObject(data) && data.metadata) return "; its latest version is deleted, so put a new one";
  if (status === 307) return "; pcx follows no redirect, so point the connection at the active node";
  if (status !== 403 && status !== 404) return "";
  return "; check the policy and the path, which in version 2 of the KV engine has data/ after the mount";
}

/** Version 2 of the KV engine puts the fields one level down, beside their metadata. */
function vaultSecretIn({ data }: Fields): Secret | undefined {
  if (!isObject(data)) return undefined;
  return isObject(data.data) && isObject(data.metadata) && "version" in data.metadata ? data.data : data;
}

function awsSecretIn({ SecretString: text, SecretBinary: base64 }: Fields): Secret | undefined {
  if (typeof text === "string") return text;
  return typeof base64 === "string" ? Buffer.from(base64, "base64").toString() : undefined;
}

/** A field that is not text is given as JSON, which is how a Google key is often kept. */
function fieldOf(secret: Secret, reference: SecretReference): string {
  const { field } = reference;
  const fields = typeof secret === "string" ? parseObject(secret) : secret;
  const value = field === undefined ? secret : fields && Object.hasOwn(fields, field) ? fields[field] : undefined;
  if (value !== undefined && value !== null) return typeof value === "string" ? value : stringifyJson(value);
  const advice = fields ? "" : ", since it is no JSON object; leave out field to take it whole";
  throw new PcxError("not_found", `${sourceOf(reference)} has no field ${field}${advice}`);
}
