import type { Named } from "../proto/config/documents.ts";
import { PcxError } from "../proto/failure.ts";
import type { JsonObject } from "../proto/module/json.ts";
import type { Keyring } from "./keyring.ts";

export function moduleBinding({ workspace, name }: Named): string {
  return `module ${workspace}/${name}`;
}

export function openModuleSettings(
  module: (Named & { readonly secret?: string }) | undefined,
  keyring: Keyring,
  store: { secret(id: string): Uint8Array | undefined },
): JsonObject | undefined {
  if (module?.secret === undefined) return undefined;
  const sealed = store.secret(module.secret);
  if (!sealed) throw new PcxError("unavailable", `the settings of module ${module.name} are missing; apply them again`);
  return keyring.open(moduleBinding(module), sealed) as JsonObject;
}
