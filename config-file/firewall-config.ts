import { z } from "zod";
import type { FirewallConfig } from "../firewall/firewall.ts";
import { Settings } from "../proto/config/settings.ts";
import { AddressRange, listOf } from "../proto/fields.ts";
import { isObject } from "../proto/module/json.ts";
import type { ConfigFile } from "./config-file.ts";
import { firewallSettingsOf, needsOf } from "./firewall-needs.ts";

const RANGES = /^((workspaces \S+ )?(connections|callers|modules|templates) \S+|oidc|issuers \S+) private$/;
const OWN_SETTINGS = /^(listen|admin|denyRanges|dns|firewall|nats servers|parentProxy url)$/;

const Holder = z.object({ private: listOf(AddressRange) });
const Holders = z.record(z.string(), Holder).optional();
const Workspace = z.object({ connections: Holders, callers: Holders, modules: Holders, templates: Holders });
const Ranges = Workspace.extend({
  workspaces: z.record(z.string(), Workspace).optional(),
  oidc: Holder.optional(),
  issuers: Holders,
});

/** Reads only the parts of the file that the firewall depends on, so root needs none of its secrets. */
export function firewallConfigOf(file: ConfigFile | undefined, natsServers?: string[]): FirewallConfig {
  const read = file?.excerpt(Settings, (whole) => withoutNatsLogins(only(OWN_SETTINGS, whole))) ?? Settings.parse({});
  const settings = natsServers ? { ...read, nats: { servers: natsServers } } : read;
  const top = file?.excerpt(Ranges, (whole) => only(RANGES, whole)) ?? {};
  const workspaces = [top, ...Object.values(top.workspaces ?? {})];
  const rangesOf = (...kinds: (keyof z.infer<typeof Workspace>)[]): string[] =>
    workspaces
      .flatMap((workspace) => kinds.flatMap((kind) => Object.values(workspace[kind] ?? {})))
      .flatMap((holder) => holder.private ?? []);
  const ofIssuers = [top.oidc, ...Object.values(top.issuers ?? {})].flatMap((holder) => holder?.private ?? []);
  const used = [...rangesOf("connections", "callers", "modules"), ...ofIssuers];
  const needs = needsOf(settings, used, rangesOf("templates"));
  return { settings: firewallSettingsOf(settings), isDeclared: !!settings.firewall, needs, dns: settings.dns };
}

/** The values whose keys, joined with spaces, match; each in its place. */
function only(wanted: RegExp, mapping: Record<string, unknown>, above = ""): Record<string, unknown> {
  const kept = Object.entries(mapping).flatMap(([key, value]) => {
    if (wanted.test(above + key)) return [[key, value]];
    const below = isObject(value) ? only(wanted, value, `${above}${key} `) : {};
    return Object.keys(below).length > 0 ? [[key, below]] : [];
  });
  return Object.fromEntries(kept);
}

function withoutNatsLogins(settings: Record<string, unknown>): Record<string, unknown> {
  const { nats } = settings;
  if (!isObject(nats) || !Array.isArray(nats.servers)) return settings;
  const servers = nats.servers.map((url) =>
    typeof url === "string" ? url.replace(/(^|,|:\/\/)(?!\w+:\/\/)[^,@]*@/g, "$1") : url,
  );
  return { ...settings, nats: { servers } };
}
