import cluster from "node:cluster";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { linkToWorkers } from "../../mesh/embedded/ipc-link.ts";
import { createListeners } from "../../mesh/listeners.ts";
import { waitAtMost } from "../../mesh/pacing.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import { SECOND } from "../../proto/units.ts";
import type { Lifecycle } from "../lifecycle.ts";
import type { InstanceId } from "../options.ts";
import type { ListenOptions } from "./start.ts";
import { SummedMetrics } from "./summed-metrics.ts";
import type { WorkerPlan } from "./worker-messages.ts";
import { WorkerProcess } from "./worker-process.ts";

export const MAX_WORKERS = 128;
const RESTART_AFTER_MS = SECOND;
/** A worker that is stuck must not hold up a change. It catches up when it runs again. */
const CONFIRM_WITHIN_MS = 2 * SECOND;
/**
 * In MB. V8 starts a full collection when the old generation has less room left than the young one could fill. With a
 * gateway's small heap and the default sizes, that is several times a second under load.
 */
const HEAP_SIZES = ["--max-semi-space-size=8", "--initial-old-space-size=64"];

export function requireWorkerCount(count: number): void {
  if (count > MAX_WORKERS)
    throw new PcxError("invalid", `--workers takes at most ${MAX_WORKERS}; run more gateways instead`);
}

/** Gateway processes that share one port. Each has its own replica and outbox, and is replaced if it dies. */
export class Workers {
  /** Joins the embedded mesh of this process to those of all workers. */
  readonly link = linkToWorkers();
  /** From a worker that reports to the primary, and undefined when it has died. */
  readonly reports = createListeners<[ProcessReport | undefined]>();
  readonly #lifecycle: Lifecycle;
  readonly #instanceId: InstanceId;
  readonly #processes: WorkerProcess[];
  readonly #started = new Set<WorkerProcess>();
  readonly #metrics = new SummedMetrics();
  #plan!: WorkerPlan;
  #stopping = false;

  /** Forks them at once, so that they load their code while this process starts. */
  constructor(lifecycle: Lifecycle, instanceId: InstanceId, count: number) {
    requireWorkerCount(count);
    this.#lifecycle = lifecycle;
    this.#instanceId = instanceId;
    // The primary deals sockets out evenly, which the kernel does not. A sole worker need not wait for it.
    cluster.schedulingPolicy = count > 1 ? cluster.SCHED_RR : cluster.SCHED_NONE;
    const exec = fileURLToPath(new URL("worker.js", import.meta.url));
    const execArgv = [...HEAP_SIZES, ...process.execArgv];
    cluster.setupPrimary({ exec, execArgv, args: [], serialization: "advanced" });
    this.#processes = Array.from({ length: count }, (_, index) => this.#fork(index));
    lifecycle.onStop(() => this.#stop());
  }

  get folders(): string[] {
    return this.#processes.map((_, index) => this.#instanceIdOf(index).folder);
  }

  async start(plan: WorkerPlan): Promise<void> {
    this.#plan = { ...plan, workerCount: this.#processes.length };
    // Again, so that they stop before what this process has started since, which their last requests may need.
    this.#lifecycle.onStop(() => this.#stop());
    this.#lifecycle.onSettings((settings) => this.#confirm((worker) => worker.ask("configure", settings)));
    await Promise.all(this.#processes.map((_, index) => this.#start(index)));
  }

  /** Resolves with their URL once all take requests. */
  async listen(options: ListenOptions = {}): Promise<string> {
    const [url = ""] = await Promise.all(this.#processes.map((worker) => worker.ask("listen", options)));
    for (const index of this.#processes.keys()) void this.#supervise(index, url, options);
    return url;
  }

  /** Resolves once every commit so far is in force on all of them. */
  catchUp(): Promise<void> {
    return this.#confirm((worker) => worker.ask("catchUp"));
  }

  /** Of this process and the workers, summed. */
  metrics(): Promise<string> {
    return this.#metrics.read();
  }

  #instanceIdOf(index: number): InstanceId {
    const { name, folder } = this.#instanceId;
    const isSole = this.#processes.length === 1;
    return { name: isSole ? name : `${name}-${index + 1}`, folder: join(folder, `worker-${index + 1}`) };
  }

  #fork(index: number): WorkerProcess {
    const worker = new WorkerProcess(index + 1, this.reports.emit);
    // With no descriptors to spare, it has not started, and has no channel.
    if (worker.child.connected) this.link.add(worker.child);
    return worker;
  }

  async #start(index: number): Promise<void> {
    const worker = this.#processes[index] as WorkerProcess;
    const plan = index === 0 ? this.#plan : { ...this.#plan, orphanedOutboxes: [] };
    await worker.ask("start", this.#instanceIdOf(index), plan, this.#lifecycle.settings);
    this.#started.add(worker);
    const forget = this.#metrics.add(() => worker.ask("measure"));
    void worker.ended.then(() => {
      this.#started.delete(worker);
      forget();
    });
  }

  async #supervise(index: number, url: string, options: ListenOptions): Promise<void> {
    const { log } = this.#lifecycle;
    for (;;) {
      const cause = await this.#processes[index]?.ended;
      if (this.#stopping) return;
      this.reports.emit(undefined);
      log.error(`worker ${index + 1} ended (${cause}), and is started again`);
      await sleep(RESTART_AFTER_MS);
      if (this.#stopping) return;
      await this.#replace(index, url, options).catch((error) => log.error(messageOf(error)));
    }
  }

  async #replace(index: number, url: string, options: ListenOptions): Promise<void> {
    const worker = this.#fork(index);
    this.#processes[index] = worker;
    // The port closed with a sole worker, and port 0 would now give another.
    const port = (this.#processes.length === 1 && Number(new URL(url).port)) || undefined;
    try {
      await this.#start(index);
      // The settings may have changed while it started.
      await worker.ask("configure", this.#lifecycle.settings);
      await worker.ask("listen", { ...options, port });
    } catch (error) {
      await worker.stop();
      throw error;
    }
  }

  #confirm(ask: (worker: WorkerProcess) => Promise<void>): Promise<void> {
    const tell = (error: unknown): void => this.#lifecycle.log.error(messageOf(error));
    return waitAtMost(CONFIRM_WITHIN_MS, Promise.all([...this.#started].map((worker) => ask(worker).catch(tell))));
  }

  async #stop(): Promise<void> {
    this.#stopping = true;
    await Promise.all(this.#processes.map((worker) => worker.stop()));
  }
}
