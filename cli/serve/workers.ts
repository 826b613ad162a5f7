import cluster, { type Worker } from "node:cluster";
import { once } from "node:events";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { AggregatorRegistry, register } from "prom-client";
import { linkToWorkers } from "../../mesh/embedded/ipc-link.ts";
import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { Life } from "./life.ts";
import type { Seat } from "./options.ts";
import type { WorkerMessage, WorkerPlan } from "./worker-messages.ts";

const MAX_WORKERS = 128;
const RESTART_AFTER_MS = SECOND;

/** Gateway processes that share one port. Each is a member of the fleet in its own right, with its own outbox. */
export class Workers {
  /** 0 when one was asked for: this process is then the gateway itself. */
  readonly count: number;
  /** Carries the embedded mesh's broadcasts between this process and all workers. */
  readonly link = linkToWorkers();
  readonly #life: Life;
  readonly #seat: Seat;
  readonly #running = new Set<Worker>();
  #aggregator: AggregatorRegistry<"text/plain; version=0.0.4; charset=utf-8"> | undefined;
  #stopping = false;

  constructor(life: Life, seat: Seat, asked = 1) {
    if (asked > MAX_WORKERS)
      throw new PcxError("invalid", `--workers takes at most ${MAX_WORKERS}; run more gateways instead`);
    this.count = asked > 1 ? asked : 0;
    this.#life = life;
    this.#seat = seat;
  }

  /** Resolves with their URL once all are ready. */
  async start(plan: WorkerPlan): Promise<string> {
    cluster.setupPrimary({ exec: fileURLToPath(new URL("worker.js", import.meta.url)), args: [] });
    this.#aggregator = new AggregatorRegistry();
    this.#life.onStop(() => this.#stop());
    this.#life.onSettings((settings) => this.#tell({ kind: "settings", settings }));
    const urls = await Promise.all(Array.from({ length: this.count }, (_, index) => this.#fork(index + 1, plan)));
    return urls[0] as string;
  }

  /** Summed over the workers, if there are any. */
  metrics(): Promise<string> {
    return this.#aggregator?.clusterMetrics() ?? register.metrics();
  }

  #fork(number: number, plan: WorkerPlan, restarting = false): Promise<string> {
    const { log } = this.#life;
    const seat = { name: `${this.#seat.name}-${number}`, folder: join(this.#seat.folder, `worker-${number}`) };
    // A message can be sent just as its worker dies, which `exit` reports.
    const worker = cluster.fork().on("error", () => {});
    let restarts = restarting;
    this.#running.add(worker);
    this.link.add(worker.process);
    return new Promise((resolve, reject) => {
      worker.on("message", (message: WorkerMessage) => {
        if (message.kind === "hello") worker.send({ kind: "start", seat, plan, settings: this.#life.settings });
        else if (message.kind === "failed") reject(new PcxError(message.failure.code, message.failure.detail));
        else if (message.kind === "ready") {
          restarts = true;
          resolve(message.url);
        }
      });
      worker.on("exit", (code, signal) => {
        this.#running.delete(worker);
        reject(new PcxError("internal", `worker ${number} ended as it started (${signal ?? code}); its log says why`));
        if (this.#stopping || !restarts) return;
        log.error(`worker ${number} ended (${signal ?? code}), and is started again`);
        setTimeout(() => {
          if (!this.#stopping) this.#fork(number, plan, true).catch((error: Error) => log.error(error.message));
        }, RESTART_AFTER_MS);
      });
    });
  }

  #tell(message: WorkerMessage): void {
    for (const worker of this.#running) if (worker.isConnected()) worker.send(message);
  }

  async #stop(): Promise<void> {
    this.#stopping = true;
    const exits = [...this.#running].map((worker) => once(worker.process, "exit"));
    for (const worker of this.#running) worker.process.kill("SIGTERM");
    await Promise.all(exits);
  }
}
