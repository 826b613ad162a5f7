import { SECOND } from "../../proto/units.ts";
import { AdmissionQueue } from "../core/calls/admission-queue.ts";

const MAX_STARTING = 64;
const MAX_WAITING = 2000;
const MAX_WAIT_MS = 5 * SECOND;

/** For starts that someone waits on. Those of schedules, events and other runs have nobody to try again, and skip it. */
export function createStartQueue(): AdmissionQueue {
  return new AdmissionQueue({
    capacity: MAX_STARTING,
    maxWaiting: MAX_WAITING,
    maxWaitMs: MAX_WAIT_MS,
    refusal:
      "runs are asked for faster than this host can start them, and this one did not start; try again, or add hosts",
  });
}
