import type { Settings } from "../../proto/config/settings.ts";
import type { Failure } from "../../proto/failure.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import type { InstanceId } from "../options.ts";
import type { MetricValues } from "./summed-metrics.ts";

export interface WorkerPlan {
  readonly keyFile: string;
  /** How many share the port, and so the memory. */
  readonly workerCount?: number;
  /** The folder of the embedded store. With none, the mesh is NATS. */
  readonly store?: string;
  /** Outboxes that no process of this run owns. */
  readonly orphanedOutboxes?: readonly string[];
  /** It reports to the primary and not to the fleet, which then sees the two as one. */
  readonly reportsToPrimary?: boolean;
}

/** What the primary can ask of a gateway worker. */
export interface WorkerCommands {
  /** Joins the mesh. On the embedded one, it takes the host's requests from then on. */
  start(instanceId: InstanceId, plan: WorkerPlan, settings: Settings): Promise<void>;
  /** Opens the gateway's port, and resolves with its URL. No request may reach pcx's `otherUrls`. */
  listen(otherUrls: readonly string[], port?: number): Promise<string>;
  configure(settings: Settings): Promise<void>;
  catchUp(): Promise<void>;
  measure(): Promise<MetricValues>;
  /** Finishes open requests, and exits. */
  stop(): Promise<void>;
}

export interface CommandMessage {
  readonly command?: keyof WorkerCommands;
  readonly id: number;
  readonly args: unknown[];
}

export type WorkerMessage =
  | { readonly kind: "hello" }
  | { readonly kind: "report"; readonly report: ProcessReport }
  | { readonly kind: "done"; readonly id: number; readonly result: unknown }
  | { readonly kind: "failed"; readonly id: number; readonly failure: Failure };
