import type { ChildProcess } from "node:child_process";
import cluster from "node:cluster";
import { errorOf, messageOf, PcxError } from "../../proto/failure.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import type { WorkerCommands, WorkerMessage } from "./worker-messages.ts";

type Result<Command extends keyof WorkerCommands> = Awaited<ReturnType<WorkerCommands[Command]>>;

interface Pending {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** One gateway worker, as the primary sees it. */
export class WorkerProcess {
  readonly child: ChildProcess;
  /** Resolves with the signal, the exit code, or why it could not be started. */
  readonly ended: Promise<string>;
  readonly #loaded: Promise<void>;
  readonly #pending = new Map<number, Pending>();
  #lastId = 0;
  #loss: PcxError | undefined;

  constructor(number: number, onReport: (report: ProcessReport) => void) {
    const worker = cluster.fork();
    this.child = worker.process;
    closeLastHandoverOnExit(this.child);
    this.ended = new Promise<string>((resolve) => {
      worker.once("exit", (code, signal) => resolve(`${signal ?? code}`));
      // Any other error is of a message that was sent just as the worker died, which `exit` reports.
      worker.on("error", (error) => this.child.pid === undefined && resolve(messageOf(error)));
    }).then((cause) => {
      this.#loss = new PcxError("internal", `worker ${number} ended (${cause}); its log says why`);
      for (const { reject } of this.#pending.values()) reject(this.#loss);
      return cause;
    });
    this.#loaded = new Promise((loaded) => {
      void this.ended.then(() => loaded());
      worker.on("message", (message: WorkerMessage) => {
        if (message.kind === "hello") loaded();
        else if (message.kind === "report") onReport(message.report);
        else if (message.kind === "done") this.#pending.get(message.id)?.resolve(message.result);
        else if (message.kind === "failed") this.#pending.get(message.id)?.reject(errorOf(message.failure));
      });
    });
  }

  async ask<Command extends keyof WorkerCommands>(
    command: Command,
    ...args: Parameters<WorkerCommands[Command]>
  ): Promise<Result<Command>> {
    await this.#loaded;
    if (this.#loss) throw this.#loss;
    const id = ++this.#lastId;
    try {
      return await new Promise<Result<Command>>((resolve, reject) => {
        this.#pending.set(id, { resolve, reject });
        this.child.send({ command, id, args });
      });
    } finally {
      this.#pending.delete(id);
    }
  }

  async stop(): Promise<void> {
    // It answers by exiting.
    await this.ask("stop").catch(() => {});
  }
}

/** Node's cluster keeps a socket open for ever if the worker dies while taking it over, and its caller would hang. */
function closeLastHandoverOnExit(child: ChildProcess): void {
  const send = child.send?.bind(child) as ((...parts: unknown[]) => boolean) | undefined;
  let last: { close(): void } | undefined;
  child.send = (message: unknown, handle?: unknown, ...rest: unknown[]) => {
    if (handle instanceof Object && "close" in handle) last = handle as typeof last;
    return send?.(message, handle, ...rest) ?? false;
  };
  child.once("exit", () => last?.close());
}
