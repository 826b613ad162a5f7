/** Where each model provider is, and what a connection to it may leave out. */
import { z } from "zod";
import { awsUrlOf } from "../config/aws.ts";
import { keyword, listOf, lowerCased } from "../fields.ts";
import { isObject } from "../module/json.ts";

/** Those with one address for all customers. */
export const PROVIDER_URLS = {
  openai: "https://api.openai.com/v1",
  anthropic: "https://api.anthropic.com",
  openrouter: "https://openrouter.ai/api/v1",
  zai: "https://api.z.ai/api/paas/v4",
  gemini: "https://generativelanguage.googleapis.com/v1beta/openai",
} as const;

const PROVIDERS = ["openai", "anthropic", "openrouter", "zai", "gemini", "azure", "bedrock", "vertex"] as const;
export type Provider = (typeof PROVIDERS)[number];
export const Provider = keyword(PROVIDERS);

/** It becomes part of a host's name. */
const REGION = /^[a-z][a-z\d-]{0,39}$/;
const Dropped = z.string().trim().min(1).max(200);

/** A connection's keys for the clouds. */
export const CloudKeys = {
  region: z
    .string()
    .trim()
    .toLowerCase()
    .regex(REGION, "write a region, such as us-east-1, us-east5 or global")
    .optional()
    .describe("For bedrock and vertex. `url` then defaults to the cloud's own in that region."),
  project: z
    .string()
    .trim()
    .regex(/^\w[\w.:-]{0,99}$/, "write a Google Cloud project's id")
    .optional()
    .describe("For vertex: the id of the Google Cloud project."),
  apiVersion: z
    .string()
    .trim()
    .regex(/^[\w.-]{1,40}$/, "write a version, such as 2025-04-01-preview")
    .optional()
    .describe("For azure: a dated version of its API. Default: the v1 API."),
  drop: listOf(Dropped).describe("Request keys and beta flags that the one API leaves out, besides its usual ones."),
  keep: listOf(Dropped).describe("Those of the usual ones that the one API sends after all."),
};

interface Placed {
  readonly provider?: unknown;
  readonly region?: unknown;
  readonly auth?: unknown;
}

/** Bedrock's may be given with its keys. */
function regionOf({ provider, region, auth }: Placed): unknown {
  const written = region ?? (lowerCased(provider) === "bedrock" && isObject(auth) ? auth.region : undefined);
  return typeof written === "string" ? written.trim().toLowerCase() : written;
}

function vertexHost(region: string): string {
  if (region === "global") return "aiplatform.googleapis.com";
  return region === "us" || region === "eu"
    ? `aiplatform.${region}.rep.googleapis.com`
    : `${region}-aiplatform.googleapis.com`;
}

/** Undefined for Azure, where each customer has a host, and for a cloud with no region. */
export function defaultUrlOf(spec: Placed): string | undefined {
  const provider = lowerCased(spec.provider) as keyof typeof PROVIDER_URLS | "bedrock" | "vertex";
  if (provider !== "bedrock" && provider !== "vertex")
    return Object.hasOwn(PROVIDER_URLS, provider) ? PROVIDER_URLS[provider] : undefined;
  const region = regionOf(spec);
  if (typeof region !== "string" || !REGION.test(region)) return undefined;
  return provider === "vertex" ? `https://${vertexHost(region)}/v1` : awsUrlOf("bedrock-runtime", region);
}

function authDefaults(provider: unknown, auth: Record<string, unknown>, region: unknown): object {
  const type = lowerCased(auth.type);
  if (provider === "bedrock" && (type === "aws" || !("type" in auth || "token" in auth)))
    return { type: "aws", service: "bedrock", region };
  if ("type" in auth) return {};
  if (provider === "anthropic") return { type: "header", name: "x-api-key" };
  if (provider === "azure") return { type: "header", name: "api-key" };
  return { type: provider === "vertex" && "key" in auth ? "google" : "bearer" };
}

function withProviderDefaults(spec: unknown): unknown {
  if (!isObject(spec) || !("provider" in spec)) return spec;
  const { url, auth } = spec;
  const provider = lowerCased(spec.provider);
  const region = regionOf(spec);
  // A misspelt provider or a missing region is one mistake, and not also a missing URL. Neither passes the checks.
  const standIn = provider === "azure" ? undefined : "https://provider.invalid";
  return {
    ...spec,
    url: url ?? defaultUrlOf(spec) ?? standIn,
    ...(region !== undefined && { region }),
    ...(isObject(auth) && { auth: { ...authDefaults(provider, auth, region), ...auth } }),
  };
}

const ANY_PROVIDERS_KEYS = ["models", "features", "prices", "budget", "drop", "keep"];
const CLOUDS_BY_KEY = { region: ["bedrock", "vertex"], project: ["vertex"], apiVersion: ["azure"] };

function checkProviderKeys(spec: Record<string, unknown>, context: z.RefinementCtx): void {
  const { provider, auth, region } = spec;
  const complain = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
  for (const key of ANY_PROVIDERS_KEYS)
    if (spec[key] !== undefined && !provider) complain(key, "is for a model provider; add provider, or remove it");
  for (const [key, clouds] of Object.entries(CLOUDS_BY_KEY)) {
    const belongs = clouds.includes(provider as string);
    if (spec[key] !== undefined && !belongs) complain(key, `is for provider ${clouds.join(" or ")}; remove it`);
    if (spec[key] === undefined && belongs && key !== "apiVersion") complain(key, `is required for ${provider}`);
  }
  if (provider === "bedrock" && region !== undefined && (regionOf({ provider, auth }) ?? region) !== region)
    complain("region", "differs from auth.region, so AWS would refuse each signature; make them the same");
}

/** Reads a connection as it is written: `provider` stands for a `url`, and for the `type` of its `auth`. */
export function asWritten<T extends z.ZodType<Record<string, unknown>>>(connection: T): z.ZodType<z.output<T>> {
  return z.preprocess(withProviderDefaults, connection).superRefine(checkProviderKeys);
}

/** Has the JSON Schema of a connection say the same as `asWritten`. Any other schema is left as it is. */
export function describeAsWritten(schema: z.core.JSONSchema.BaseSchema): void {
  const { properties, required } = schema;
  if (!properties?.provider || !required?.includes("url")) return;
  // An object is a reference to a secret manager.
  const alone = (...keys: string[]): object => ({
    type: "object",
    properties: Object.fromEntries(keys.map((key) => [key, { anyOf: [{ type: "string" }, { type: "object" }] }])),
    additionalProperties: false,
  });
  const role = ["roleArn", "tokenFile", "sessionName", "stsUrl"];
  const awsKeys = alone("accessKeyId", "secretAccessKey", "sessionToken", "region", "service", ...role);
  const auth = { anyOf: [properties.auth as object, alone("token"), awsKeys, alone("key", "scope", "subject")] };
  schema.required = required.filter((key) => key !== "url");
  schema.properties = { ...properties, auth: auth as never };
  schema.anyOf = [{ required: ["url"] }, { required: ["provider"] }];
}
