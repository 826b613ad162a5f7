import type { Failure } from "../../proto/failure.ts";
import type { Settings } from "../../proto/settings.ts";
import type { Seat } from "./options.ts";
import type { MetricValues } from "./summed-metrics.ts";

export interface WorkerPlan {
  readonly keyFile: string;
  /** pcx's other listeners on this machine, which no request may reach. */
  readonly otherUrls: readonly string[];
  /** The folder of the embedded store. With none, the mesh is NATS. */
  readonly store?: string;
  /** Outboxes that no process of this run owns. */
  readonly leftOutboxes?: readonly string[];
}

/** Between the first process and its gateway workers. */
export type WorkerMessage =
  | { readonly kind: "hello" }
  | { readonly kind: "start"; readonly seat: Seat; readonly plan: WorkerPlan; readonly settings: Settings }
  | { readonly kind: "ready"; readonly url: string }
  | { readonly kind: "failed"; readonly failure: Failure }
  | { readonly kind: "measure" }
  | { readonly kind: "metrics"; readonly values: MetricValues }
  | { readonly kind: "settings"; readonly settings: Settings };
