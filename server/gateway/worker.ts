/** The entry point of a gateway worker. It exits by itself if the primary dies. */
import "../../platform/heap.ts";
import { register } from "prom-client";
import { failureOf } from "../../proto/failure.ts";
import type { ProcessReport } from "../../proto/fleet/report.ts";
import { Lifecycle } from "../lifecycle.ts";
import { type RunningGateway, startGateway } from "./start.ts";
import type { CommandMessage, WorkerCommands, WorkerMessage } from "./worker-messages.ts";

let lifecycle: Lifecycle | undefined;
/** The primary sends `start` before any command that needs it. */
let gateway: RunningGateway;
let stopping: Promise<void> | undefined;

function tell(message: WorkerMessage): void {
  process.send?.(message, undefined, undefined, () => {});
}

function relay(report: ProcessReport): void {
  tell({ kind: "report", report });
}

const commands: WorkerCommands = {
  async start(instanceId, plan, settings) {
    // One of several workers can be stopped alone.
    if (!plan.reportsToPrimary) process.on("SIGTERM", commands.stop);
    lifecycle = await Lifecycle.open(settings);
    gateway = await startGateway(lifecycle, instanceId, plan, plan.reportsToPrimary ? relay : undefined);
  },
  async listen(options) {
    const url = await gateway.listen(options);
    lifecycle?.releaseLog();
    return url;
  },
  configure: async (settings) => lifecycle?.adopt(settings),
  catchUp: () => gateway.catchUp(),
  measure: () => register.getMetricsAsJSON(),
  stop: () => (stopping ??= Promise.resolve(lifecycle?.end()).then(() => process.exit(0))),
};

process.on("message", ({ command, id, args }: CommandMessage) => {
  if (!command) return;
  (commands[command] as (...args: unknown[]) => Promise<unknown>)(...args).then(
    (result) => tell({ kind: "done", id, result }),
    (error) => tell({ kind: "failed", id, failure: failureOf(error) }),
  );
});
// A terminal signals the whole group. The primary reloads, and stops the workers once its own calls no longer need them.
for (const signal of ["SIGHUP", "SIGINT", "SIGTERM"]) process.on(signal, () => {});
tell({ kind: "hello" });
