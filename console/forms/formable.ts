import type { RJSFSchema, UiSchema } from "@rjsf/utils";
import { isObject } from "../../proto/module/json.ts";

const MAX_DEPTH = 3;
const SCALARS = ["string", "number", "integer", "boolean"];

export interface Formable {
  readonly schema: RJSFSchema;
  readonly ui: UiSchema;
}

/**
 * Keeps of a module's schema only what a form can draw with no validator. Any other value, such as a map, a choice of
 * shapes or a reference, is typed as JSON. The server checks the whole.
 */
export function formable(given: unknown, depth = 0): Formable {
  const { type, description, properties, required, items, enum: choices, ...rest } = isObject(given) ? given : {};
  const schema = {
    type,
    ...(typeof description === "string" && { description }),
    ...(rest.default !== undefined && { default: rest.default }),
  } as RJSFSchema;
  if (SCALARS.includes(type as string)) {
    const isChoice = Array.isArray(choices) && choices.length > 0;
    const ui = { "ui:field": "scalar", "ui:options": { secret: rest.writeOnly === true } };
    return { schema: isChoice ? { ...schema, enum: choices as string[] } : schema, ui };
  }
  const fields = isObject(properties) ? Object.entries(properties) : [];
  const isClosed = fields.length > 0 || rest.additionalProperties === false;
  if (type === "object" && isClosed && depth < MAX_DEPTH) {
    const parts = fields.map(([name, field]) => [name, formable(field, depth + 1)] as const);
    return {
      schema: {
        ...schema,
        properties: Object.fromEntries(parts.map(([name, part]) => [name, part.schema])),
        // A nested object may be left out whole, and then its fields are not required.
        required: depth === 0 && Array.isArray(required) ? required.map(String) : [],
      },
      ui: Object.fromEntries(parts.map(([name, part]) => [name, part.ui])),
    };
  }
  const item = type === "array" && depth < MAX_DEPTH ? formable(items, depth + 1) : undefined;
  if (item && item.ui["ui:field"] !== "json" && !item.schema.enum)
    return { schema: { ...schema, items: item.schema }, ui: { items: item.ui } };
  const kind = type === "object" || type === "array" ? type : "any";
  return { schema: { ...schema, type: undefined }, ui: { "ui:field": "json", "ui:options": { kind } } };
}
