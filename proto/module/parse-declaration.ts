import { z } from "zod";
import { parsePathRule } from "../config/rule-syntax.ts";
import { PcxError } from "../failure.ts";
import { Name } from "../fields.ts";
import { isJsonNumber, type JsonNumber } from "../json.ts";
import { KiB, MiB } from "../units.ts";
import { check, describeValidationError } from "../validation.ts";
import { type Declaration, Effect } from "./declaration.ts";
import type { Json } from "./json.ts";
import { SETTING_TYPES } from "./settings.ts";

export const MAX_DESCRIPTION_LENGTH = 16 * KiB;
export const MAX_DECLARATION_BYTES = 4 * MiB;
export const MAX_LIST_LENGTH = 1000;
const MAX_CONCURRENCY = 100_000;

const name = z.string().regex(/^[a-zA-Z][\w-]{0,63}$/, "must be a letter, then up to 63 letters, digits, _ or -");
const id = z
  .string()
  .regex(/^(post-cortex\.)?[a-z][a-z0-9-]{0,63}$/, "must be a small letter, then up to 63 small letters, digits or -");
const label = z.string().min(1).max(256);
const description = z.string().max(MAX_DESCRIPTION_LENGTH);
const rule = label.refine(parsePathRule, 'must be a method and a path, such as "GET /repos/**"');
const json: z.ZodType<Json> = z.lazy(() =>
  z.union([z.string(), z.boolean(), z.null(), z.custom<JsonNumber>(isJsonNumber), z.array(json), jsonSchema]),
);
const jsonSchema = z.record(z.string(), json);

function listOf<Item extends z.ZodType>(item: Item): z.ZodArray<Item> {
  return z.array(item).max(MAX_LIST_LENGTH);
}

function distinct<Key extends string>(key: Key): (items: Record<Key, string>[]) => boolean {
  return (items) => new Set(items.map((item) => item[key])).size === items.length;
}

const tool = z.strictObject({
  name,
  rpc: label.regex(/^\/[\w.]+\/\w+$/, "must look like /package.Service/Method"),
  description,
  effect: z.enum(Effect),
  idempotent: z.boolean(),
  reach: listOf(label),
  input: jsonSchema,
  output: jsonSchema,
});

const setting = z.strictObject({
  type: z.enum(SETTING_TYPES),
  description: description.optional(),
  default: z.union([z.string(), z.number(), z.bigint().transform(Number), z.boolean()]).optional(),
  writeOnly: z.boolean().optional(),
});

const declaration: z.ZodType<Declaration> = z.strictObject({
  id,
  version: z.string().regex(/^\w[\w.+-]{0,63}$/, "must be a version such as 0.1.0"),
  description,
  concurrency: z.int().min(1).max(MAX_CONCURRENCY),
  tools: listOf(tool).refine(distinct("name"), "two have one name").refine(distinct("rpc"), "two have one RPC"),
  events: listOf(z.strictObject({ name: label.regex(/^[a-zA-Z][\w.-]*$/), description, payload: jsonSchema })).refine(
    distinct("name"),
    "two have one name",
  ),
  grants: z.strictObject({
    memory: z.boolean().optional(),
    conversations: z.boolean().optional(),
    models: z.boolean().optional(),
    files: listOf(z.strictObject({ name: label, write: z.boolean().optional() })).optional(),
    processes: listOf(label).optional(),
    network: listOf(label).optional(),
  }),
  uses: listOf(z.literal("*").or(id)),
  connections: listOf(Name.or(z.strictObject({ name: Name, allow: listOf(rule) }))).optional(),
  dirs: listOf(Name).optional(),
  settings: z.strictObject({
    type: z.literal("object"),
    properties: z.record(name, setting),
    required: listOf(name),
    additionalProperties: z.literal(false),
  }),
});

/** Checks what an untrusted process says about itself. */
export function parseDeclaration(value: unknown): Declaration {
  const result = check(declaration, value);
  if (!result.errors) return result.value;
  const problems = result.errors.slice(0, 5).map(describeValidationError);
  throw new PcxError("invalid", `its declaration is wrong at ${problems.join("; ")}`);
}
