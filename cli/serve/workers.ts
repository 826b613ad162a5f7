import type { ChildProcess } from "node:child_process";
import cluster, { type Worker } from "node:cluster";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { register } from "prom-client";
import { linkToWorkers } from "../../mesh/embedded/ipc-link.ts";
import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { Life } from "./life.ts";
import type { Seat } from "./options.ts";
import { SummedMetrics } from "./summed-metrics.ts";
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
  readonly #metrics = new SummedMetrics();
  #stopping = false;

  constructor(life: Life, seat: Seat, asked = 1) {
    if (asked > MAX_WORKERS)
      throw new PcxError("invalid", `--workers takes at most ${MAX_WORKERS}; run more gateways instead`);
    this.count = asked > 1 ? asked : 0;
    this.#life = life;
    this.#seat = seat;
  }

  get folders(): string[] {
    return Array.from({ length: this.count }, (_, index) => this.#seatOf(index + 1).folder);
  }

  /** Resolves with their URL once all are ready. */
  async start(plan: WorkerPlan): Promise<string> {
    cluster.setupPrimary({ exec: fileURLToPath(new URL("worker.js", import.meta.url)), args: [] });
    this.#life.onStop(() => this.#stop());
    this.#life.onSettings((settings) => this.#tell({ kind: "settings", settings }));
    const planOf = (index: number): WorkerPlan => (index === 0 ? plan : { ...plan, leftOutboxes: [] });
    const urls = await Promise.all(this.folders.map((_, index) => this.#fork(index + 1, planOf(index))));
    return urls[0] as string;
  }

  /** Summed over the workers, if there are any. */
  metrics(): Promise<string> {
    return this.count > 0 ? this.#metrics.read() : register.metrics();
  }

  #seatOf(number: number): Seat {
    return { name: `${this.#seat.name}-${number}`, folder: join(this.#seat.folder, `worker-${number}`) };
  }

  #fork(number: number, plan: WorkerPlan, restarting = false): Promise<string> {
    const { log } = this.#life;
    const seat = this.#seatOf(number);
    // A message can be sent just as its worker dies, which `exit` reports.
    const worker = cluster.fork().on("error", () => {});
    const metrics = this.#metrics.add(() => worker.send({ kind: "measure" }));
    let restarts = restarting;
    this.#running.add(worker);
    this.link.add(worker.process);
    closeLastHandoverOnExit(worker.process);
    return new Promise((resolve, reject) => {
      worker.on("message", (message: WorkerMessage) => {
        if (message.kind === "hello") worker.send({ kind: "start", seat, plan, settings: this.#life.settings });
        else if (message.kind === "metrics") metrics.answer(message.values);
        else if (message.kind === "failed") reject(new PcxError(message.failure.code, message.failure.detail));
        else if (message.kind === "ready") {
          restarts = true;
          resolve(message.url);
        }
      });
      worker.on("exit", (code, signal) => {
        this.#running.delete(worker);
        metrics.end();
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
    const exits = [...this.#running].map((worker) => new Promise((resolve) => worker.once("exit", resolve)));
    for (const worker of this.#running) worker.process.kill("SIGTERM");
    await Promise.all(exits);
  }
}

/** Node's cluster keeps a socket open for ever if the worker dies while taking it over, and its caller would hang. */
function closeLastHandoverOnExit(child: ChildProcess): void {
  const send = child.send.bind(child) as (...parts: unknown[]) => boolean;
  let last: { close(): void } | undefined;
  child.send = (message: unknown, handle?: unknown, ...rest: unknown[]) => {
    if (handle instanceof Object && "close" in handle) last = handle as typeof last;
    return send(message, handle, ...rest);
  };
  child.once("exit", () => last?.close());
}
