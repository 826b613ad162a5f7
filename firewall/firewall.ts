import { rmSync } from "node:fs";
import type { DnsOptions } from "../netguard/resolver.ts";
import type { FirewallSettings } from "../proto/config/firewall.ts";
import type { FirewallReport } from "../proto/fleet/report.ts";
import { rulesAreInForce } from "./canary.ts";
import type { Needs } from "./needs.ts";
import { differences, loadRules, readRules, removeRules } from "./nft.ts";
import { type Resolved, resolvePolicy, uidsOf } from "./policy.ts";
import { type ProbeResult, probeAsUsers } from "./probe.ts";
import { writeRecord } from "./record.ts";
import { chainsFor, scriptOf } from "./rules.ts";
import { MISSING, outOfDate } from "./status.ts";

/** What `pcx.yaml` asks of this machine's firewall. */
export interface FirewallConfig {
  readonly settings: FirewallSettings;
  /** The file has a `firewall` section. */
  readonly isDeclared: boolean;
  readonly needs: Needs;
  readonly dns?: DnsOptions | undefined;
}

export interface Verification extends FirewallReport {
  readonly trials: readonly ProbeResult[];
}

function resolve({ settings, needs, dns }: FirewallConfig): Promise<Resolved> {
  return resolvePolicy(settings.users, needs, dns);
}

export async function printFirewall(
  config: FirewallConfig,
): Promise<{ script: string; unresolved: readonly string[] }> {
  const policy = await resolve(config);
  return { script: scriptOf(chainsFor(policy)), unresolved: policy.unresolved };
}

export async function applyFirewall(config: FirewallConfig): Promise<Verification> {
  // For its plain words on a user that does not exist, or must not have rules.
  uidsOf(config.settings.users);
  const policy = await resolve(config);
  loadRules(scriptOf(chainsFor(policy)));
  return inspect(config, policy, { trials: false });
}

/** Each trial that is refused counts as a drop. */
export async function verifyFirewall(config: FirewallConfig, options: { trials: boolean }): Promise<Verification> {
  return inspect(config, await resolve(config), options);
}

export function removeFirewall({ record }: FirewallSettings): void {
  removeRules();
  rmSync(record, { force: true });
}

async function inspect(
  { settings, needs }: FirewallConfig,
  policy: Resolved,
  options: { trials: boolean },
): Promise<Verification> {
  const loaded = readRules();
  if (!loaded || !(await rulesAreInForce())) {
    rmSync(settings.record, { force: true });
    return { ...MISSING, trials: [] };
  }
  const uids = uidsOf(settings.users);
  const trials = options.trials ? await probeAsUsers(uids, policy.ranges) : [];
  const problems = [
    ...trials.flatMap(({ role, address, refused }) => (refused ? [] : `the ${role} user reached ${address}`)),
    ...policy.unresolved,
    ...differences(chainsFor(policy), loaded),
  ];
  const seen = { checkedAt: new Date().toISOString(), drops: loaded.drops };
  writeRecord(settings.record, { ...seen, uids, needs, problems });
  return problems.length === 0
    ? { status: "current", ...seen, trials }
    : { status: "outdated", detail: outOfDate(problems), ...seen, trials };
}
