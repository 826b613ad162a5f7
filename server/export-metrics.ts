import { Gauge } from "prom-client";
import type { Exports } from "../host/observability/export/exports.ts";
import { type ExportStatus, GAP_CAUSES } from "../proto/telemetry/export.ts";
import { SECOND } from "../proto/units.ts";

type Series = readonly [value: number, cause?: string];

/** They come from the store, so every host gives the same values. */
export function addExportMetrics(exports: Exports): void {
  function gauge(name: string, help: string, read: (status: ExportStatus) => Series[]): void {
    const made: Gauge = new Gauge({
      name,
      help,
      labelNames: ["workspace", "export", "log", "cause"],
      collect(): void {
        made.reset();
        for (const status of exports.latest) {
          const labels = { workspace: status.workspace, export: status.export, log: status.log };
          for (const [value, cause] of read(status)) made.set(cause ? { ...labels, cause } : labels, value);
        }
      },
    });
  }
  gauge("pcx_export_lag_seconds", "The age of the oldest record that waits.", ({ lagMs }) => [[lagMs / SECOND]]);
  gauge("pcx_export_sent_records", "Records that the receiver has ever accepted.", ({ sent }) => [[sent]]);
  gauge("pcx_export_gaps", "Times that records were ever lost to the receiver.", ({ gaps }) =>
    GAP_CAUSES.map((cause) => [gaps[cause]?.count ?? 0, cause]),
  );
}
