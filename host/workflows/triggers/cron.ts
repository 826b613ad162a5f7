import { hash } from "node:crypto";
import type { Logger } from "pino";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh, Stop } from "../../../mesh/mesh.ts";
import type { Named } from "../../../proto/config/documents.ts";
import { messageOf } from "../../../proto/failure.ts";
import { MINUTE } from "../../../proto/units.ts";
import type { Trigger } from "../../../proto/workflow/format.ts";
import type { Store } from "../../core/store/store.ts";
import { latestTime, nextTime } from "../language/schedule.ts";
import { Holds } from "../restore/holds.ts";
import { isTransient, retryTransient, setAlarm } from "../runs/timing.ts";
import { type FireDeps, fire } from "./fire.ts";

/** A time that is met later than this was missed. */
const GRACE_MS = MINUTE;

interface CronDeps extends FireDeps {
  readonly mesh: Mesh;
  readonly store: Store;
  readonly log: Logger;
}

function nameOf({ cron, timezone = "UTC" }: Trigger): string {
  return `${cron} ${timezone}`;
}

/** Every host fires every schedule. The due time is the run's idempotency key, so only one run starts. */
export class CronTriggers {
  readonly #deps: CronDeps;
  readonly #holds: Holds;
  /** By where each one's last time is stored. An edit that keeps a schedule keeps its timer. */
  readonly #kept = new Map<string, Stop>();

  constructor(deps: CronDeps) {
    this.#deps = deps;
    this.#holds = new Holds(deps.mesh.state);
  }

  /** Call at first, and when a workflow has changed. */
  refresh(): void {
    const stale = new Set(this.#kept.keys());
    for (const { workspace, name, active } of this.#deps.store.documents.list("workflow")) {
      for (const trigger of active?.on?.filter(({ cron }) => cron) ?? []) {
        const mark = `schedule/${workspace}/${name}/${hash("sha256", nameOf(trigger)).slice(0, 16)}`;
        stale.delete(mark);
        if (!this.#kept.has(mark))
          this.#kept.set(mark, this.#keep({ workspace, name }, trigger, mark, Date.parse(active?.since as string)));
      }
    }
    for (const mark of stale) {
      this.#kept.get(mark)?.();
      this.#kept.delete(mark);
    }
  }

  /** Looks at a workflow's schedules again now. Call once their hold is answered. */
  restart({ workspace, name }: Named): void {
    for (const [mark, stop] of this.#kept) {
      if (!mark.startsWith(`schedule/${workspace}/${name}/`)) continue;
      stop();
      this.#kept.delete(mark);
    }
    this.refresh();
  }

  close(): void {
    for (const stop of this.#kept.values()) stop();
  }

  #keep(workflow: Named, schedule: Trigger, mark: string, since: number): Stop {
    let stopAlarm: Stop | undefined;
    let stopped = false;
    const tick = async (): Promise<void> => {
      let now = Date.now();
      const meet = (): Promise<void> => {
        now = Date.now();
        return this.#meet(workflow, schedule, mark, since, now);
      };
      await retryTransient(meet, () => !stopped).catch(() => {});
      const next = nextTime(schedule, now);
      if (next !== undefined && !stopped) stopAlarm = setAlarm(next, tick);
    };
    void tick();
    return () => {
      stopped = true;
      stopAlarm?.();
    };
  }

  async #meet(workflow: Named, schedule: Trigger, mark: string, since: number, now: number): Promise<void> {
    const { mesh, store, log } = this.#deps;
    const due = latestTime(schedule, now) ?? 0;
    if (due <= since) return;
    const last = await mesh.state.get("runs", mark);
    if (last && decodeJson<number>(last.value) >= due) return;
    const time = new Date(due).toISOString();
    const hold = await this.#holds.ofSchedule(workflow);
    if (hold?.status === "pending" || (hold?.status === "rejected" && due <= Date.parse(hold.decidedAt as string)))
      return;
    const matches = (trigger: Trigger): boolean =>
      nameOf(trigger) === nameOf(schedule) && (now - due < GRACE_MS || trigger.missed !== "skip");
    if (!store.documents.get("paused-workflow", workflow.workspace, workflow.name)) {
      await fire(this.#deps, {
        ...workflow,
        matches,
        facts: { kind: "cron", time },
        key: `${nameOf(schedule)} ${time}`,
      }).catch((error) => {
        if (isTransient(error)) throw error;
        log.warn({ ...workflow, time }, `a scheduled run did not start: ${messageOf(error)}`);
      });
    }
    await mesh.state.put("runs", mark, encodeJson(due));
  }
}
