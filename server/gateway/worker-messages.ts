import type { Settings } from "../../proto/config/settings.ts";
import type { Failure } from "../../proto/failure.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import type { InstanceId } from "../options.ts";
import type { GatewayPlan, ListenOptions } from "./start.ts";
import type { MetricValues } from "./summed-metrics.ts";

export interface WorkerPlan extends GatewayPlan {
  /** It reports to the primary and not to the fleet, which then sees the two as one. */
  readonly reportsToPrimary?: boolean;
}

/** What the primary can ask of a gateway worker: `startGateway` and its result, across a process boundary. */
export interface WorkerCommands {
  start(instanceId: InstanceId, plan: WorkerPlan, settings: Settings): Promise<void>;
  listen(options: ListenOptions): Promise<string>;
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
