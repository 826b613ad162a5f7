/** The schemas of an MCP tool's reply. Its declaration stays as it was approved, so they are worked out from that. */
import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";

const PLACE = "#/properties/structuredContent";
const META = { type: "object", description: "The server's own metadata." };
/** Keywords that hold data, and those whose keys are names. In neither is `$ref` or `default` a keyword. */
const DATA = new Set(["const", "default", "enum", "examples"]);
const BY_NAME = new Set([
  "properties",
  "patternProperties",
  "dependentSchemas",
  "dependencies",
  "$defs",
  "definitions",
]);

/** The server's `outputSchema`, as it came. */
export function ownSchemaOf(output: JsonObject): JsonObject | undefined {
  return (output.properties as Record<string, JsonObject> | undefined)?.structuredContent;
}

/** Of the whole reply. The server's schema is no longer the root there, so its references must follow it. */
export function replySchemaOf(output: JsonObject): JsonObject {
  const own = ownSchemaOf(output);
  const properties = {
    ...(output.properties as JsonObject),
    ...(own && { structuredContent: moved(own) }),
    _meta: META,
  };
  return { ...(own?.$schema !== undefined && { $schema: own.$schema }), ...output, properties };
}

function moved(schema: Json): Json {
  if (Array.isArray(schema)) return schema.map(moved);
  // One with an `$id` is a root wherever it stands.
  if (!isObject(schema) || /^[^#]/.test(`${(schema as JsonObject).$id ?? ""}`)) return schema;
  return mapValues(schema as JsonObject, (value, key) => {
    if (key === "$ref" && typeof value === "string") return value.replace(/^#(?=\/|$)/, PLACE);
    if (DATA.has(key)) return value;
    return BY_NAME.has(key) && isObject(value) ? mapValues(value as JsonObject, moved) : moved(value);
  });
}

function mapValues(object: JsonObject, change: (value: Json, key: string) => Json): JsonObject {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value as Json, key)]));
}
