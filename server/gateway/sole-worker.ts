import { SILENT_AFTER_MS } from "../../proto/fleet/presence.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import type { Instance } from "../instance.ts";
import type { Workers } from "./workers.ts";

const DOWN = "the gateway's process has ended, and is being started again";
const SILENT = "the gateway's process does not answer; if that lasts, kill it, and it is started again";

/** Shows `pcx up` and its one gateway worker to the fleet as one process, which is what their operator started. */
export function includeSoleWorker(instance: Instance, workers: Workers): void {
  let worker: ProcessReport | undefined;
  let heardAt = 0;
  function problem(): string | undefined {
    if (!worker) return DOWN;
    if (performance.now() - heardAt > SILENT_AFTER_MS) return SILENT;
    // A report's first warning is why it is not ready.
    return worker.ready ? undefined : worker.warnings[0];
  }
  workers.reports.add((report) => {
    worker = report;
    heardAt = performance.now();
    instance.announce();
  });
  instance.add({
    tier: "gateway",
    warnings: () => worker?.warnings ?? [],
    whyNotReady() {
      const detail = problem();
      return detail === undefined ? undefined : { code: "unavailable", detail };
    },
    amend: (own) => (worker ? combine(own, worker) : own),
  });
}

function combine(own: ProcessReport, worker: ProcessReport): ProcessReport {
  const { replica } = worker;
  return {
    ...own,
    urls: [...own.urls, ...worker.urls],
    proxy: worker.proxy,
    firewall: worker.firewall,
    load: sum(own.load, worker.load),
    outbox: sum(own.outbox, worker.outbox),
    replica: replica && replica.sequence < (own.replica?.sequence ?? 0) ? replica : own.replica,
    keys: own.keys?.filter((id) => worker.keys?.includes(id)),
  };
}

function sum<Key extends string>(one: Record<Key, number>, other: Record<Key, number>): Record<Key, number> {
  const total = { ...one };
  for (const key in total) total[key] += other[key];
  return total;
}
