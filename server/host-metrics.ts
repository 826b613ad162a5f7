import { Counter, Gauge } from "prom-client";
import type { Host } from "../host/host.ts";
import type { Waiting } from "../host/observability/waiting-approvals.ts";
import { waitAtMost } from "../mesh/pacing.ts";
import type { Fleet } from "../mesh/presence.ts";
import { FAILURE_CODES } from "../proto/failure.ts";
import { Tier } from "../proto/fleet/report.ts";
import { SECOND } from "../proto/units.ts";
import { gauge } from "./instance.ts";

const RUN_ENDINGS = ["succeeded", "failed", "outcome_unknown", "cancelled"] as const;

/** A host's calls, and its view of the fleet. Nodes listen on no port, so that view is all that Prometheus has of them. */
export function addHostMetrics(host: Host, fleet: Fleet): void {
  const calls: Counter = new Counter({
    name: "pcx_host_calls_total",
    help: "Tool calls that have ended, nested ones included. code is ok, or the failure's.",
    labelNames: ["code"],
    collect(): void {
      const { succeeded, failures } = host.load;
      calls.reset();
      calls.inc({ code: "ok" }, succeeded);
      for (const code of FAILURE_CODES) calls.inc({ code }, failures.get(code) ?? 0);
    },
  });
  gauge("pcx_host_open_calls", "Tool calls that are open.", () => host.load.open);
  addAttentionMetrics(host);

  const issuers: Gauge = new Gauge({
    name: "pcx_issuer_failing",
    help: "1 while this host's last fetch of an issuer's keys has failed, and 0 otherwise.",
    labelNames: ["issuer"],
    collect(): void {
      issuers.reset();
      for (const [issuer, why] of host.issuerKeys.failures) issuers.set({ issuer }, why ? 1 : 0);
    },
  });

  const processes: Gauge = new Gauge({
    name: "pcx_fleet_processes",
    help: "The processes that this host has heard from. A silent one is forgotten after 10 minutes.",
    labelNames: ["tier", "status"],
    collect(): void {
      const live = new Set(fleet.live());
      for (const tier of Tier.options)
        for (const status of ["ready", "unready", "silent"]) processes.set({ tier, status }, 0);
      for (const heartbeat of fleet.all()) {
        const { tiers, ready } = heartbeat.report;
        const status = live.has(heartbeat) ? (ready ? "ready" : "unready") : "silent";
        for (const tier of tiers) processes.inc({ tier, status });
      }
    },
  });
  gauge("pcx_fleet_warnings", "The warnings that `pcx status` shows.", () =>
    fleet.live().reduce((sum, { report }) => sum + report.warnings.length, 0),
  );
  gauge(
    "pcx_fleet_nodes_without_sandbox",
    "Nodes whose sandbox failed its self-test.",
    () => fleet.live().filter(({ report }) => report.node?.sandbox.holds === false).length,
  );
}

/** What needs a person: failed runs, approvals that wait, and notices that do not arrive. */
function addAttentionMetrics({ endedRuns, waitingApprovals, notifier }: Host): void {
  const runs: Counter = new Counter({
    name: "pcx_runs_total",
    help: "Workflow runs that have ended on this host, without dry ones.",
    labelNames: ["status"],
    collect(): void {
      runs.reset();
      for (const status of RUN_ENDINGS) runs.inc({ status }, endedRuns.get(status) ?? 0);
    },
  });

  function approvalGauge(name: string, help: string, read: (waiting: Waiting) => number): void {
    const made: Gauge = new Gauge({
      name,
      help,
      labelNames: ["workspace"],
      async collect(): Promise<void> {
        // With the store slow or down, the last count stands.
        await waitAtMost(SECOND, waitingApprovals.refresh());
        made.reset();
        for (const waiting of waitingApprovals.last) made.set({ workspace: waiting.workspace }, read(waiting));
      },
    });
  }
  approvalGauge(
    "pcx_approvals_waiting",
    "Approvals that wait for a person. Every host gives the same.",
    ({ count }) => count,
  );
  approvalGauge("pcx_approvals_oldest_seconds", "How long the oldest of them has waited.", ({ since }) => ageOf(since));

  const notices: Counter = new Counter({
    name: "pcx_notices_total",
    help: "Attempts to send a notice.",
    labelNames: ["outcome"],
    collect(): void {
      notices.reset();
      for (const [outcome, count] of Object.entries(notifier.attempts)) notices.inc({ outcome }, count);
    },
  });
  gauge("pcx_notices_oldest_seconds", "The age of the oldest event that this host has yet to deliver.", () =>
    ageOf(notifier.waitingSince),
  );
}

function ageOf(time = Date.now()): number {
  return Math.max(0, Math.round((Date.now() - time) / SECOND));
}
