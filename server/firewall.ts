import { Gauge } from "prom-client";
import { firewallSettingsOf, needsOf } from "../config-file/firewall-needs.ts";
import { firewallStatus, type StatusQuery } from "../firewall/status.ts";
import { coalesce } from "../mesh/pacing.ts";
import type { Replica } from "../mesh/replica.ts";
import { Documents } from "../proto/config/documents.ts";
import { SANDBOX_UID } from "../proto/config/firewall.ts";
import { messageOf } from "../proto/failure.ts";
import { FirewallReport } from "../proto/fleet/report.ts";
import { SECOND } from "../proto/units.ts";
import { gauge, type Instance } from "./instance.ts";

const CHECK_EVERY_MS = 5 * SECOND;

export function followGatewayFirewall(instance: Instance, replica: Replica): void {
  const documents = new Documents(replica);
  let used: string[] | undefined;
  instance.lifecycle.onStop(
    replica.onChange(() => {
      used = undefined;
    }),
  );
  follow(instance, { uid: process.getuid?.() ?? 0, role: "gateway" }, () => {
    used ??= (["connection", "caller", "module", "issuer"] as const)
      .flatMap((kind) => documents.list(kind).flatMap((document) => document.private ?? []))
      .concat(documents.get("oidc")?.private ?? []);
    return used;
  });
}

/** A node's status is that of the user that its modules run as. */
export function followNodeFirewall(instance: Instance): void {
  const uid = process.getuid?.();
  follow(instance, uid ? { uid, role: "node" } : { uid: SANDBOX_UID, role: "sandbox" }, () => []);
}

function follow(instance: Instance, as: StatusQuery["as"], usedRanges: () => string[]): void {
  if (process.platform !== "linux") return;
  const { lifecycle, mesh } = instance;
  let report: FirewallReport | undefined;
  // Missing rules are no cause for a warning unless the settings ask for a firewall.
  const warning = (): string | undefined =>
    lifecycle.settings.firewall || report?.status !== "missing" || report.checkedAt ? report?.detail : undefined;

  const check = coalesce(async () => {
    const [before, warnedOf] = [JSON.stringify(report), warning()];
    report = await firewallStatus({
      as,
      recordPath: firewallSettingsOf(lifecycle.settings).record,
      needs: () => needsOf(lifecycle.settings, usedRanges()),
    }).catch(
      (error): FirewallReport => ({
        status: "unverified",
        detail: `the firewall rules cannot be checked: ${messageOf(error)}`,
      }),
    );
    if (warning() && warning() !== warnedOf) lifecycle.log.warn(warning());
    if (JSON.stringify(report) !== before) instance.announce();
  });
  const timer = setInterval(check, CHECK_EVERY_MS).unref();
  lifecycle.onStop(() => clearInterval(timer));
  // So that `pcx status` shows an `apply` that has only just ended.
  lifecycle.onStop(mesh.broadcast.subscribe("roll-call", () => void check()));
  void check();

  instance.add({ details: () => ({ firewall: report }), warnings: () => [warning() ?? []].flat() });
  addMetrics(() => report);
}

/** Gauges, because all of a gateway's workers read the one count that the kernel keeps. */
function addMetrics(read: () => FirewallReport | undefined): void {
  const labelled = (name: string, help: string, label: string, values: (report: FirewallReport) => object): void => {
    const made: Gauge = new Gauge({
      name,
      help,
      labelNames: [label],
      aggregator: "max",
      collect(): void {
        const report = read();
        made.reset();
        for (const [key, value] of Object.entries(report ? values(report) : {})) made.set({ [label]: key }, value);
      },
    });
  };
  labelled(
    "pcx_firewall_status",
    "1 for the status of the firewall rules, and 0 for the others.",
    "status",
    ({ status }) => Object.fromEntries(FirewallReport.shape.status.options.map((one) => [one, Number(one === status)])),
  );
  labelled(
    "pcx_firewall_dropped_packets",
    "Packets that the firewall has refused since its rules were loaded.",
    "user",
    ({ drops = {} }) => drops,
  );
  gauge(
    "pcx_firewall_read_timestamp_seconds",
    "When root last read the rules and their count of drops, or 0.",
    () => Date.parse(read()?.checkedAt ?? "") / SECOND || 0,
    "max",
  );
}
