import { Counter, Gauge } from "prom-client";
import type { Host } from "../host/host.ts";
import type { Fleet } from "../mesh/presence.ts";
import { FAILURE_CODES } from "../proto/failure.ts";
import { Tier } from "../proto/fleet/report.ts";
import { gauge } from "./instance.ts";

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
