import { isDeepStrictEqual } from "node:util";
import type { Stop } from "../../../mesh/mesh.ts";
import { logFailures, repeatEvery } from "../../../mesh/pacing.ts";
import type { Replica } from "../../../mesh/replica.ts";
import { Singleton, type SingletonDeps } from "../../../mesh/singleton.ts";
import { lazy } from "../../../platform/descriptors.ts";
import { Documents, documentKey } from "../../../proto/config/documents.ts";
import { type ExportDocument, type ExportedLog, type ExportStatus, logsOf } from "../../../proto/telemetry/export.ts";
import { SECOND } from "../../../proto/units.ts";
import { cursorKey, loadCursor } from "./cursor.ts";
import { sourceOf } from "./sources.ts";

const loadFeed = lazy(() => import("./feed.ts"));

const WATCH_MS = 5 * SECOND;

export interface ExportsDeps extends SingletonDeps {
  readonly replica: Replica;
}

/** Runs each declared export on one host of the fleet. Every host can say how they all stand. */
export class Exports {
  /** As of a few seconds ago, for metrics, which must not wait for the mesh. */
  latest: readonly ExportStatus[] = [];
  readonly #deps: ExportsDeps;
  readonly #documents: Documents;
  readonly #jobs = new Map<string, { readonly spec: ExportDocument; readonly singleton: Singleton }>();
  readonly #stops: Stop[] = [];

  constructor(deps: ExportsDeps) {
    this.#deps = deps;
    this.#documents = new Documents(deps.replica);
  }

  start(): void {
    const { replica, log } = this.#deps;
    const words = { failing: "cannot read how the exports stand", recovered: "the exports' state is read again" };
    const failures = logFailures(log, words);
    this.#stops.push(
      replica.onChange((keys) => keys.some((key) => key.startsWith(documentKey("export", ""))) && this.#follow()),
      repeatEvery(async () => void (await this.status()), WATCH_MS, failures),
    );
    this.#follow();
    this.status().catch(failures.failed);
  }

  /** From the stored cursors, so the lag grows even while no host is sending. */
  async status(): Promise<ExportStatus[]> {
    const specs = this.#documents.list("export");
    const all = await Promise.all(specs.flatMap((spec) => logsOf(spec).map((log) => this.#statusOf(spec, log))));
    this.latest = all;
    return all;
  }

  async close(): Promise<void> {
    for (const stop of this.#stops) stop();
    await Promise.all([...this.#jobs.values()].map(({ singleton }) => singleton.close()));
  }

  #follow(): void {
    const specs = new Map(
      this.#documents.list("export").map((spec) => [`export ${spec.workspace}/${spec.name}`, spec]),
    );
    for (const [job, { spec, singleton }] of this.#jobs) {
      if (isDeepStrictEqual(spec, specs.get(job))) continue;
      this.#jobs.delete(job);
      void singleton.close();
    }
    for (const [job, spec] of specs) {
      if (this.#jobs.has(job)) continue;
      this.#jobs.set(job, { spec, singleton: new Singleton(this.#deps, job, (signal) => this.#run(spec, signal)) });
    }
  }

  /** Each log goes its own way, so a backlog of traffic holds up no refusal. */
  async #run(spec: ExportDocument, signal: AbortSignal): Promise<void> {
    const { Feed } = await loadFeed();
    const { mesh, log: logger } = this.#deps;
    await Promise.all(logsOf(spec).map((log) => new Feed(mesh, logger, spec, log).run(signal)));
  }

  async #statusOf(spec: ExportDocument, log: ExportedLog): Promise<ExportStatus> {
    const { mesh } = this.#deps;
    const { cursor } = await loadCursor(mesh.state, cursorKey(spec, log));
    const from = cursor?.storeId === (await mesh.storeId()) ? cursor.next[0] : 1;
    const [waiting] = await sourceOf(mesh, spec, log).read(from, 1);
    const { sent = 0, problem, gaps = {} } = cursor ?? {};
    const lagMs = waiting ? Math.max(0, Date.now() - waiting.at) : 0;
    return { workspace: spec.workspace, export: spec.name, log, lagMs, sent, problem, gaps };
  }
}
