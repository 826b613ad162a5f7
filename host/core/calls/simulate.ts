import { isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";

const EMPTY: Readonly<Record<string, Json>> = { string: "", number: 0, integer: 0, boolean: false, array: [] };

/** The reply that stands for a real one in a dry run: each field of the tool's reply type, empty. */
export function emptyOf({ type, properties, enum: choices }: JsonObject): Json {
  if (Array.isArray(choices)) return choices[0] ?? null;
  if (type !== "object") return typeof type === "string" && Object.hasOwn(EMPTY, type) ? (EMPTY[type] as Json) : null;
  const fields = Object.entries(isObject(properties) ? properties : {});
  return Object.fromEntries(
    fields.map(([name, field]) => [name, isObject(field) ? emptyOf(field as JsonObject) : null]),
  );
}
