import type { Permission, TriggerPermission } from "../../../proto/workflow/documents.ts";
import type { Trigger } from "../../../proto/workflow/format.ts";
import type { Compiled } from "../versions/compile.ts";
import { distinct } from "./coverage.ts";

/** For schedules and webhooks. Events are among a version's own permissions, since only compiling finds their modules. */
export function triggerPermissions(triggers: readonly Trigger[] = []): Permission[] {
  const each = triggers.flatMap(({ cron, timezone = "UTC", webhook }): TriggerPermission[] =>
    cron ? [{ cron: cron.trim().replace(/\s+/g, " "), timezone }] : webhook ? [{ webhook }] : [],
  );
  return distinct(each);
}

/** All that a person must approve before a version runs: what starts it, and what it does. */
export function requestedBy({ file, permissions }: Pick<Compiled, "file" | "permissions">): Permission[] {
  return [...triggerPermissions(file.on), ...permissions];
}
