import type { Named } from "../proto/config/documents.ts";
import { isFromProvider } from "../proto/config/oidc.ts";
import { DEFAULT_WORKSPACE } from "../proto/fields.ts";

/** A caller as the audit log and approvals name them. Someone from the provider is one person, in however many workspaces. */
export function nameInFleet({ workspace, name }: Named): string {
  return workspace === DEFAULT_WORKSPACE || isFromProvider(name) ? name : `${workspace}/${name}`;
}
