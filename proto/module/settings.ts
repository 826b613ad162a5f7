import { PcxError } from "../failure.ts";
import { isJsonNumber, toDouble } from "../json.ts";
import type { JsonObject } from "./json.ts";

export const SETTING_TYPES = ["string", "number", "integer", "boolean"] as const;

type SettingValue = string | number | boolean;
export type Settings = Readonly<Record<string, SettingValue>>;

export interface SettingSchema {
  readonly type: (typeof SETTING_TYPES)[number];
  readonly description?: string;
  readonly default?: SettingValue;
  /** A secret: stored, handed to the module, and never shown. */
  readonly writeOnly?: boolean;
}

/** A JSON Schema, kept flat so that a form can be made from any. */
export interface SettingsSchema {
  readonly type: "object";
  readonly properties: Readonly<Record<string, SettingSchema>>;
  readonly required: readonly string[];
  readonly additionalProperties: false;
}

/** The given settings with their defaults. An error names the setting and never shows its value. */
export function resolveSettings(schema: SettingsSchema, given: JsonObject = {}): Settings {
  const unknown = Object.keys(given).find((name) => !Object.hasOwn(schema.properties, name));
  if (unknown !== undefined) {
    const known = Object.keys(schema.properties).join(", ") || "none";
    throw new PcxError("invalid", `the module has no setting "${unknown}"; its settings are: ${known}`);
  }
  const settings: Record<string, SettingValue> = {};
  for (const [name, { type, default: fallback }] of Object.entries(schema.properties)) {
    const written = given[name] ?? fallback;
    const value = type === "number" && isJsonNumber(written) ? (toDouble(written) ?? written) : written;
    if (value === undefined) {
      if (schema.required.includes(name)) throw new PcxError("invalid", `the module's setting "${name}" is required`);
    } else if (hasType(value, type)) settings[name] = value;
    else if (typeof value === "bigint" && type !== "string")
      throw new PcxError("invalid", `the module's setting "${name}" has too many digits; declare it as a string`);
    else throw new PcxError("invalid", `the module's setting "${name}" must be of type ${type}`);
  }
  return settings;
}

function hasType(value: unknown, type: SettingSchema["type"]): value is SettingValue {
  return type === "integer" ? Number.isSafeInteger(value) : typeof value === type;
}
