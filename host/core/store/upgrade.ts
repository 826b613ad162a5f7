import { isDeepStrictEqual } from "node:util";
import { FORMAT_VERSION } from "../../../mesh/format.ts";
import type { Change, Mesh } from "../../../mesh/mesh.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import type { CallerDocument, DocumentKind } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";

/**
 * What must not wait for an upgrade to end, with the keys that no older pcx misreads: giving and ending access, signing
 * in, and what a tool call commits. Any other kind or key is taken to need the newest format, so a new feature is
 * safe without a line here.
 */
const SAFE_IN_ANY_FORMAT = new Map<string, string[]>(
  Object.entries({
    token: "id hash workspace caller label owner createdAt expiresAt",
    "revoked-token": "workspace caller",
    "disabled-caller": "workspace",
    "disabled-connection": "workspace",
    "paused-workflow": "workspace",
    "custom-module": "disabled",
    person: "name subject groups tokenIds",
    caller: "workspace name owner kind role connections hosts tools dirs workflows agents",
    approval:
      "id workspace kind subject status hash asks added removed detail previous askedBy askedAt " +
      "decidedBy decidedAt comment",
    "approval-subject": "workspace approved pending withdrawals requests",
    // An older pcx intercepts nothing, and refuses to rotate the key of a store that has a CA.
    ca: "owner certificate chain others secret",
    "secrets-key": "id",
  } satisfies Partial<Record<DocumentKind, string>>).map(([kind, keys]) => [kind, keys.split(" ")]),
);

function isSafeInAnyFormat({ key, before, after }: Change): boolean {
  if (!after) return true;
  const kind = key.split("/")[0] as string;
  const safeKeys = SAFE_IN_ANY_FORMAT.get(kind);
  if (!safeKeys || (kind === "caller" && hasConfirmRules(after.value as CallerDocument))) return false;
  const earlier = (before?.value ?? {}) as Record<string, unknown>;
  return Object.entries(after.value as object).every(
    ([name, value]) => safeKeys.includes(name) || isDeepStrictEqual(value, earlier[name]),
  );
}

function hasConfirmRules({ connections = [] }: CallerDocument): boolean {
  return connections.some((right) => typeof right !== "string" && right.confirm);
}

/** Moves the store to this pcx's format if the changes may need it, or refuses them while an older process runs. */
export async function raiseFormatFor(changes: readonly Change[], mesh: Mesh, fleet: Fleet): Promise<void> {
  const unsafe = changes.find((change) => !isSafeInAnyFormat(change));
  if (!unsafe || (await mesh.label()).format === FORMAT_VERSION) return;
  if (fleet.unableToRead(FORMAT_VERSION).length === 0) await fleet.settle();
  const older = fleet.unableToRead(FORMAT_VERSION);
  if (older.length === 0) return mesh.raiseFormat();
  throw new PcxError(
    "conflict",
    `nothing was changed, since an older pcx could misread ${unsafe.key}, and one runs as ${older.join(", ")}; ` +
      "finish the upgrade first (`pcx status` shows how it stands). A process that was killed counts for 10 minutes",
  );
}
