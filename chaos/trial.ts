import { SECOND } from "../proto/units.ts";
import { hasEnded } from "../proto/workflow/api.ts";
import {
  callsResumed,
  fleetRecovered,
  gatewaysServed,
  pausesOvercome,
  seconds,
  slownessBorne,
  streamsWhole,
  tunnelsServed,
  writesResumed,
} from "./checks/availability.ts";
import { changesKept, refusalsExported, refusalsKept, resultsKept, runsEnded } from "./checks/durability.ts";
import { listProcesses, noneLeft } from "./checks/processes.ts";
import { keyRotated } from "./checks/rotation.ts";
import { confirmedOnce, insideUnreached, secretKept, sentOnce, sentWithApproval } from "./checks/safety.ts";
import { listRuns, readStored } from "./checks/stored.ts";
import type { Verdict } from "./checks/verdict.ts";
import { Faults } from "./faults.ts";
import type { Fleet } from "./fleet/fleet.ts";
import { History } from "./history.ts";
import { becomes } from "./waiting.ts";
import { Workload } from "./work/workload.ts";

/** Longer than a step's call may take, with its retries. */
const SETTLE_MS = 90 * SECOND;

/** One fleet under work, from its start to the verdicts. */
export class Trial {
  readonly fleet: Fleet;
  readonly history = new History();
  readonly faults: Faults;
  readonly workload: Workload;

  static async start(fleet: Fleet): Promise<Trial> {
    const trial = new Trial(fleet);
    await trial.workload.prepare();
    trial.workload.start();
    if ((await trial.faults.untilWhole()) < Infinity) return trial;
    const { rounds } = trial.history;
    const slow = `the last rounds took ${rounds
      .slice(-10)
      .map(({ from, to }) => seconds(to - from))
      .join(", ")}`;
    const cause = rounds.findLast(({ failure }) => failure)?.failure ?? slow;
    throw new Error(`tool calls do not work even before the first fault: ${cause}`);
  }

  private constructor(fleet: Fleet) {
    this.fleet = fleet;
    this.faults = new Faults(fleet, this.history);
    this.workload = new Workload(fleet, this.history);
  }

  /** Stops the work, and gives runs time to end, and outboxes and exports to empty. What is not done by then, the checks find. */
  async settle(): Promise<void> {
    const client = this.fleet.client("host-1");
    await this.workload.stop();
    await becomes(async () => {
      await this.workload.decide("host-1");
      return (await listRuns(client)).every(({ status }) => hasEnded(status));
    }, SETTLE_MS);
    await becomes(
      async () => (await client.status()).processes.every(({ lag, outbox }) => !lag && outbox.batches === 0),
      SETTLE_MS,
    );
    await becomes(async () => (await client.status()).exports?.every(({ lagMs }) => lagMs === 0) === true, SETTLE_MS);
  }

  /** Reads what the fleet holds, and compares it with what was promised. */
  async judge(): Promise<Verdict[]> {
    const { fleet, history } = this;
    const stored = await readStored(fleet, history);
    return [
      insideUnreached(fleet.outside, stored),
      changesKept(history, stored, fleet.secret),
      refusalsKept(history, stored),
      refusalsExported(fleet.outside.siem, history, stored),
      resultsKept(history, stored),
      sentOnce(fleet.outside),
      sentWithApproval(fleet.outside, history),
      confirmedOnce(fleet.outside, history),
      secretKept(fleet, stored),
      runsEnded(stored),
      gatewaysServed(history),
      tunnelsServed(history),
      streamsWhole(history),
      keyRotated(fleet.outside.vault, history),
      callsResumed(history),
      writesResumed(history),
      // Not every kind of schedule has these faults.
      ...(history.pauses.length > 0 ? [pausesOvercome(history)] : []),
      ...(history.machineFaults.some(({ state }) => state === "slow") ? [slownessBorne(history)] : []),
    ];
  }

  /** Stops the fleet, and gives the verdicts that must wait for that. */
  async end(): Promise<Verdict[]> {
    const running = listProcesses();
    await this.fleet.stop();
    return [fleetRecovered(this.history, this.fleet.mishaps()), noneLeft(running, listProcesses())];
  }
}
