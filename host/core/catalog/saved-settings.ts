/** The settings that an admin saves through the API. Those that `pcx.yaml` gives stay the file's. */
import { moduleBinding, openModuleSettings } from "../../../access/module-settings.ts";
import type { SettingsPatch } from "../../../proto/api/tools.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import { resolveSettings, type SettingsSchema } from "../../../proto/module/settings.ts";
import type { Transaction } from "../store/transaction.ts";
import { ownedByFile } from "../store/transaction.ts";

/** A setting that a later version dropped must not stop the module. */
export function stillDeclared(saved: JsonObject | undefined, { properties }: SettingsSchema): JsonObject {
  return Object.fromEntries(Object.entries(saved ?? {}).filter(([name]) => Object.hasOwn(properties, name)));
}

export function saveSettings(
  transaction: Transaction,
  { workspace, name }: Named,
  schema: SettingsSchema,
  patch: SettingsPatch,
): void {
  const { documents, keyring, replica } = transaction;
  const module = documents.get("module", workspace, name);
  if (module?.package === undefined) throw new PcxError("invalid", `module ${name} has no settings`);
  const fromFile = openModuleSettings(module, keyring, replica) ?? {};
  const taken = Object.keys(patch).find((setting) => Object.hasOwn(fromFile, setting));
  if (taken !== undefined) throw ownedByFile(`the setting "${taken}"`);

  const stored = documents.get("module-settings", workspace, name);
  const merged = { ...stillDeclared(openModuleSettings(stored, keyring, replica), schema), ...patch };
  const saved = Object.fromEntries(Object.entries(merged).filter(([, value]) => value !== null));
  // Settings may be saved one at a time, so a required one can still be missing.
  resolveSettings({ ...schema, required: [] }, saved);
  const secret = transaction.sealUnlessSame(moduleBinding({ workspace, name }), saved, stored?.secret);
  transaction.put("module-settings", [workspace, name], { workspace, name, secret }, secret);
}
