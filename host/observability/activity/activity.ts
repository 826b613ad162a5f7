import type { Logger } from "pino";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh, Stop } from "../../../mesh/mesh.ts";
import { logFailures, repeatEvery } from "../../../mesh/pacing.ts";
import { everyValue } from "../../../mesh/state-pages.ts";
import type { Activity, ActivityRange, ActivityReport, Sums } from "../../../proto/telemetry/activity.ts";
import { MINUTE } from "../../../proto/units.ts";
import { concurrently } from "../../core/store/concurrently.ts";
import { add, addAt, chartOf, emptyTimeline, merge, type Timeline } from "./timeline.ts";

const PREFIX = "activity/";
/** No workspace has this name. */
const FLEET = "*";
const LOAD_PAGE = 100;

/**
 * Every host hears every gateway's sums, and keeps a timeline for each workspace and one for the fleet. They are saved
 * each minute, which is how a host learns of the time when it was not listening.
 */
export class ActivityRecorder {
  readonly #mesh: Mesh;
  readonly #timelines = new Map<string, Timeline>();
  readonly #unsaved = new Set<string>();
  readonly #loaded: Promise<void>;
  readonly #stops: Stop[];

  constructor(mesh: Mesh, log: Logger) {
    this.#mesh = mesh;
    const failures = logFailures(log, { failing: "cannot keep the charts' sums", recovered: "they are kept again" });
    this.#loaded = this.#load().catch(failures.failed);
    this.#stops = [
      mesh.broadcast.subscribe("activity", (body) => this.#hear(decodeJson(body))),
      repeatEvery(() => this.save(), MINUTE, failures),
    ];
  }

  /** With no workspace, the whole fleet's. */
  async read(range: ActivityRange, workspace = FLEET): Promise<Activity> {
    return chartOf(await this.#completed(workspace), range);
  }

  async save(): Promise<void> {
    await concurrently([...this.#unsaved], async (name) => {
      this.#unsaved.delete(name);
      try {
        // If two hosts write at once, either is good: they heard the same.
        await this.#mesh.state.put("usage", PREFIX + name, encodeJson(await this.#completed(name)));
      } catch (error) {
        this.#unsaved.add(name);
        throw error;
      }
    });
  }

  close(): void {
    for (const stop of this.#stops) stop();
  }

  #hear({ at, sums }: ActivityReport): void {
    // The gateway's clock puts a report in the same bucket on every host, unless that clock is far out.
    const when = Math.abs(at - Date.now()) < MINUTE ? at : Date.now();
    for (const [workspace, some] of sums) {
      for (const name of [workspace, FLEET]) {
        addAt(this.#timelineOf(name), when, some);
        this.#unsaved.add(name);
      }
    }
  }

  /** What was saved before this host began to listen is apart from what it hears, so the two add up. */
  async #load(): Promise<void> {
    for await (const { key, value } of everyValue(this.#mesh.state, "usage", { prefix: PREFIX, limit: LOAD_PAGE }))
      merge(this.#timelineOf(key.slice(PREFIX.length)), decodeJson(value), add);
  }

  async #completed(name: string): Promise<Timeline> {
    await this.#loaded;
    const stored = await this.#mesh.state.get("usage", PREFIX + name);
    const timeline = this.#timelineOf(name);
    if (stored) merge(timeline, decodeJson(stored.value), fuller);
    return timeline;
  }

  #timelineOf(name: string): Timeline {
    const timeline = this.#timelines.get(name) ?? emptyTimeline();
    this.#timelines.set(name, timeline);
    return timeline;
  }
}

/** Picks between two hosts' sums for the same time: the one that missed fewer reports wins. */
function fuller(own: Sums, others: Sums): Sums {
  return others.requests > own.requests ? others : own;
}
