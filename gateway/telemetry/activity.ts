import { encodeJson } from "../../mesh/format.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import { type ActivityReport, latencyBandOf, noSums, type Sums } from "../../proto/telemetry/activity.ts";
import { isServerError } from "../../proto/telemetry/grpc.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { SECOND } from "../../proto/units.ts";

/** Keeps a report well within what a broadcast may hold. */
const WORKSPACES_A_REPORT = 200;

/** Sums what ends here, and tells the hosts once a second, so that their work does not grow with the traffic. */
export class ActivityMeter {
  readonly #broadcast: Broadcast;
  readonly #sums = new Map<string, Sums>();
  readonly #timer = setInterval(() => this.#report(), SECOND).unref();

  constructor(broadcast: Broadcast) {
    this.#broadcast = broadcast;
  }

  count({ workspace, verdict, status, grpcStatus, code, headersMs }: TrafficRecord): void {
    const hasFailed = code !== undefined || status >= 500 || isServerError(grpcStatus);
    const sums = this.#sumsOf(workspace);
    sums.requests++;
    if (verdict === "denied") sums.refusals++;
    else if (verdict === "limited") sums.limited++;
    else if (verdict !== "invalid" && code !== "cancelled" && hasFailed) sums.errors++;
    if (code !== undefined || headersMs === undefined) return;
    const band = latencyBandOf(headersMs);
    sums.latencies[band] = (sums.latencies[band] ?? 0) + 1;
  }

  spend(workspace: string, cost: number): void {
    this.#sumsOf(workspace).cost += cost;
  }

  close(): void {
    clearInterval(this.#timer);
    this.#report();
  }

  #sumsOf(workspace: string): Sums {
    let sums = this.#sums.get(workspace);
    if (!sums) {
      sums = noSums();
      this.#sums.set(workspace, sums);
    }
    return sums;
  }

  #report(): void {
    const all = [...this.#sums];
    this.#sums.clear();
    while (all.length > 0) {
      const report: ActivityReport = { at: Date.now(), sums: all.splice(0, WORKSPACES_A_REPORT) };
      this.#broadcast.publish("activity", encodeJson(report));
    }
  }
}
