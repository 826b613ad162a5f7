import { z } from "zod";
import { Manifest } from "../proto/config/manifest.ts";
import { Settings } from "../proto/config/settings.ts";
import { describeAsWritten } from "../proto/models/providers.ts";

type Schema = z.core.JSONSchema.BaseSchema;

const PLACEHOLDER = { type: "string", pattern: "\\$\\{" } as const;

/** The JSON Schema of `pcx.yaml` as it is written, which is before anything is filled in. */
export function editorSchema(): object {
  const file = z.strictObject({ ...Settings.shape, ...Manifest.shape });
  const schema = z.toJSONSchema(file, { io: "input", target: "draft-7", override: asWritten });
  return { title: "pcx.yaml", ...schema };
}

function asWritten({ jsonSchema }: { jsonSchema: Schema }): void {
  describeAsWritten(jsonSchema);
  // A path may be relative, since it is read against the file's folder.
  if (jsonSchema.format === "starts_with") {
    delete jsonSchema.format;
    delete jsonSchema.pattern;
  }
  if (!refusesPlaceholder(jsonSchema)) return;
  const { description, default: preset, ...strict } = jsonSchema;
  for (const key of Object.keys(strict)) delete jsonSchema[key];
  jsonSchema.anyOf = [strict, PLACEHOLDER];
}

function refusesPlaceholder({ type, enum: words, pattern, minLength = 0 }: Schema): boolean {
  if (type === "number" || type === "integer" || words) return true;
  return minLength > "${A}".length || (pattern !== undefined && !new RegExp(pattern).test("${A}"));
}
