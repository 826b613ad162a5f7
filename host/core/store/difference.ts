import type { Change, ConfigEntry } from "../../../mesh/mesh.ts";
import type { Difference } from "../../../proto/api/admin.ts";

function shown(entry: ConfigEntry | null): Record<string, unknown> | null {
  if (!entry) return null;
  // A token that a person chose could be guessed from its hash.
  const { hash: _, ...rest } = entry.value as Record<string, unknown>;
  return rest;
}

/** A change as people may see it. */
export function differenceOf({ key, before, after }: Change): Difference {
  const [kind, ...name] = key.split("/") as [string, ...string[]];
  const { workspace } = ((after ?? before) as ConfigEntry).value as { workspace?: string };
  const action = before ? (after ? "update" : "delete") : "create";
  return { action, kind, name: name.at(-1) ?? "", workspace, before: shown(before), after: shown(after) };
}
