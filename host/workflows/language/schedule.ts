import { Cron } from "croner";
import { messageOf } from "../../../proto/failure.ts";
import { SECOND } from "../../../proto/units.ts";
import type { Trigger } from "../../../proto/workflow/format.ts";

function cronOf({ cron = "", timezone = "UTC" }: Trigger): Cron {
  // `sloppyRanges` reads 5/15 as every 15 from 5 on, as Kubernetes and Quartz do.
  return new Cron(cron, { timezone, sloppyRanges: true });
}

export function problemWithSchedule(trigger: Trigger): string | undefined {
  try {
    // The library would take this for one date.
    if (trigger.cron?.includes(":")) return "is not a cron schedule, such as 30 2 * * *";
    return nextTime(trigger, Date.now()) === undefined ? "never comes round; check the day and month" : undefined;
  } catch (error) {
    return `is not a cron schedule, such as 30 2 * * * (${messageOf(error)})`;
  }
}

/** A time that the clocks skip falls on the moment that they change, and one that they repeat comes once. */
export function nextTime(trigger: Trigger, after: number): number | undefined {
  return cronOf(trigger).nextRun(new Date(after))?.getTime();
}

/** The last time that is not after `now`. */
export function latestTime(trigger: Trigger, now: number): number | undefined {
  const nextSecond = new Date(now - (now % SECOND) + SECOND);
  return cronOf(trigger).previousRuns(1, nextSecond)[0]?.getTime();
}
