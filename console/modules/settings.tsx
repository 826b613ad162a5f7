import { type ReactNode, useState } from "react";
import type { ModuleInfo } from "../../client/index.ts";
import type { SettingsPatch } from "../../proto/api/tools.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { SettingsSchema } from "../../proto/module/settings.ts";
import { api } from "../data/api.ts";
import { useAction } from "../data/hooks.ts";
import { useSession } from "../data/session.ts";
import { SchemaForm } from "../forms/form.tsx";
import { Badge } from "../ui/badge.tsx";
import { Button } from "../ui/button.tsx";
import { Facts } from "../ui/page.tsx";
import { ErrorNotice } from "../ui/states.tsx";

/** A form for the settings that the person may change, below the values of the others. */
export function Settings({ module }: { module: ModuleInfo }): ReactNode {
  const { settings, fileSettings } = module;
  const { properties } = module.settingsSchema as SettingsSchema;
  const { administer } = useSession().can;
  const open = Object.keys(properties).filter((name) => administer && !fileSettings.includes(name));
  const fixed = Object.keys(properties)
    .filter((name) => !open.includes(name))
    .map((name) => [
      name,
      <>
        {String(settings[name] ?? (properties[name]?.writeOnly ? undefined : properties[name]?.default) ?? "not set")}{" "}
        {fileSettings.includes(name) && <Badge>set in pcx.yaml</Badge>}
      </>,
    ]);
  return (
    <>
      {fixed.length > 0 && <Facts of={Object.fromEntries(fixed)} />}
      {open.length > 0 && <SettingsForm module={module} names={open} />}
    </>
  );
}

function SettingsForm({ module, names }: { module: ModuleInfo; names: readonly string[] }): ReactNode {
  const { properties, required } = module.settingsSchema as SettingsSchema;
  // Each save remounts the form, which clears any secret that was typed.
  const [{ saves, settings }, setShown] = useState({ saves: 0, settings: module.settings });
  const save = useAction((patch: SettingsPatch) => api.modules.saveSettings(module.name, patch));
  const isSecret = (name: string): boolean => properties[name]?.writeOnly === true;
  const isKept = (name: string): boolean => isSecret(name) && name in settings;
  const fields = names.map((name) => {
    const { description, default: fallback, ...field } = properties[name] ?? {};
    const notes = [
      description,
      fallback !== undefined && !isSecret(name) && `Default: ${fallback}.`,
      isKept(name) && "It is set, and never shown. Leave it empty to keep it.",
    ];
    return [name, { ...field, description: notes.filter(Boolean).join(" ") }];
  });
  const schema = {
    type: "object",
    properties: Object.fromEntries(fields),
    required: required.filter((name) => !isKept(name) && properties[name]?.default === undefined),
  };
  const initial = Object.fromEntries(names.flatMap((name) => (isSecret(name) ? [] : [[name, settings[name]]])));

  function submit(values: JsonObject): void {
    const changed = names.filter((name) => values[name] !== initial[name]);
    const patch = Object.fromEntries(changed.map((name) => [name, values[name] ?? null])) as SettingsPatch;
    save.mutate(patch, {
      onSuccess(saved) {
        setShown({ saves: saves + 1, settings: saved.settings });
      },
    });
  }
  return (
    <>
      <SchemaForm key={saves} schema={schema} initial={initial as JsonObject} onSubmit={submit}>
        <ErrorNotice error={save.error} />
        <div>
          <Button type="submit" kind="primary" busy={save.isPending}>
            Save settings
          </Button>
        </div>
      </SchemaForm>
      <p role="status" className="muted">
        {save.isSuccess && "Saved. The next call gets these settings."}
      </p>
    </>
  );
}
