/** The fleet kept working. */
import { SECOND } from "../../proto/units.ts";
import type { History } from "../history.ts";
import { type Verdict, verdict } from "./verdict.ts";

const RESUME_WITHIN_MS = 10 * SECOND;

export function seconds(ms: number): string {
  return Number.isFinite(ms) ? `${(ms / SECOND).toFixed(1)} s` : "never";
}

/** Whatever else is lost, and even when it is cut off or its disk is full. */
export function gatewaysServed(history: History): Verdict {
  const failed = history.failedRequests.filter((request) => !history.was(request.gateway, "down", request));
  return verdict(
    "no request failed at a gateway that was running",
    { requests: history.served },
    failed.map(({ gateway, cause, from }) => `${gateway} at ${new Date(from).toISOString()}: ${cause}`),
  );
}

export function callsResumed({ recoveries }: History): Verdict {
  const losses = recoveries.filter(({ isOneLoss }) => isOneLoss);
  return verdict(
    `tool calls resume within ${RESUME_WITHIN_MS / SECOND} s of losing one process`,
    { losses: losses.length },
    losses.flatMap(({ faults, resumedMs = Infinity }) =>
      resumedMs > RESUME_WITHIN_MS ? `after ${faults}: ${seconds(resumedMs)}` : [],
    ),
  );
}

export function fleetRecovered({ recoveries }: History, mishaps: readonly string[]): Verdict {
  const repairs = recoveries.filter(({ wholeMs }) => wholeMs !== undefined);
  return verdict("the fleet became whole after each repair, and nothing crashed", { repairs: repairs.length }, [
    ...repairs.filter(({ wholeMs }) => wholeMs === Infinity).map(({ faults }) => `not after ${faults}`),
    ...mishaps,
  ]);
}
