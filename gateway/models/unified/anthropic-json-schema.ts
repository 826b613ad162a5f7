import { stringifyJson } from "../../../proto/json.ts";
import { type Fields, fieldsOf, objectsIn, textOf } from "../wire/json.ts";
import { refusal } from "./anthropic-schema.ts";

const UNSUPPORTED = /^((exclusiveM|m)(in|ax)imum|multipleOf|(min|max)(Length|Properties)|maxItems|uniqueItems)$/;
const SCHEMAS_BY_NAME = ["properties", "$defs", "definitions"];

function isUnsupported([keyword, value]: [string, unknown]): boolean {
  return UNSUPPORTED.test(keyword) || (keyword === "minItems" && Number(value) > 1);
}

/** A schema as Anthropic's structured output takes it: every object is closed, and bounds move into descriptions. */
export function plainSchema(schema: Fields): Fields {
  const entries = Object.entries(schema);
  const { oneOf, ...plain }: Fields = Object.fromEntries(entries.filter((entry) => !isUnsupported(entry)));
  const bounds = entries.filter(isUnsupported);
  if (bounds.length > 0)
    plain.description = `${textOf(schema.description)} ${stringifyJson(Object.fromEntries(bounds))}`.trim();
  if ([schema.type].flat().includes("object")) {
    if (schema.additionalProperties) throw refusal("this model needs additionalProperties: false in a schema");
    plain.additionalProperties = false;
  }
  plain.anyOf ??= oneOf;
  for (const key of ["anyOf", "allOf"]) plain[key] &&= objectsIn(plain[key]).map(plainSchema);
  plain.items &&= plainSchema(fieldsOf(plain.items));
  for (const key of SCHEMAS_BY_NAME) {
    const named = Object.entries(fieldsOf(plain[key]));
    plain[key] &&= Object.fromEntries(named.map(([name, each]) => [name, plainSchema(fieldsOf(each))]));
  }
  return plain;
}
