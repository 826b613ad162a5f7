/** The entry point of a gateway worker. It exits by itself if the primary dies. */
import "../../platform/heap.ts";
import { register } from "prom-client";
import { linkToPrimary } from "../../mesh/embedded/ipc-link.ts";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import type { Replica } from "../../mesh/replica.ts";
import { failureOf } from "../../proto/failure.ts";
import { GATEWAY_MODULES } from "../built-ins.ts";
import { followConfiguration, unlockConfiguration } from "../configuration.ts";
import { Instance } from "../instance.ts";
import { Lifecycle } from "../lifecycle.ts";
import type { InstanceId } from "../options.ts";
import { openToCallers, startGateway } from "./gateway-tier.ts";
import type { CommandMessage, WorkerCommands, WorkerMessage, WorkerPlan } from "./worker-messages.ts";

type Listen = WorkerCommands["listen"];

let lifecycle: Lifecycle | undefined;
let replica: Replica | undefined;
let listen: Listen;
let stopping: Promise<void> | undefined;

function tell(message: WorkerMessage): void {
  process.send?.(message, undefined, undefined, () => {});
}

async function joinMesh(lifecycle: Lifecycle, instanceId: InstanceId, plan: WorkerPlan): Promise<Listen> {
  const { keyFile, store, reportsToPrimary } = plan;
  if (store === undefined) {
    const { startMeshGateway } = await import("./mesh-gateway.ts");
    return (otherUrls) => startMeshGateway(lifecycle, instanceId, plan, otherUrls);
  }
  const mesh = await openEmbeddedMesh({ folder: store, name: instanceId.name, link: linkToPrimary() });
  const instance = await Instance.join(lifecycle, instanceId, mesh);
  replica = await followConfiguration(instance);
  await replica.catchUp();
  await instance.outbox.flush();
  const gateway = startGateway(instance, unlockConfiguration(instance, replica, keyFile), plan.workerCount);
  await gateway.serveHosts(GATEWAY_MODULES);
  return async (otherUrls, port) => {
    gateway.forbidUrls(otherUrls);
    const url = await openToCallers(instance, gateway, port);
    instance.ready(reportsToPrimary ? (report) => tell({ kind: "report", report }) : undefined);
    return url;
  };
}

const commands: WorkerCommands = {
  async start(instanceId, plan, settings) {
    lifecycle = await Lifecycle.open(settings);
    listen = await joinMesh(lifecycle, instanceId, plan);
    // One of several can be retired alone.
    if (!plan.reportsToPrimary) process.on("SIGTERM", commands.stop);
  },
  async listen(otherUrls, port) {
    const url = await listen(otherUrls, port);
    lifecycle?.releaseLog();
    return url;
  },
  configure: async (settings) => lifecycle?.adopt(settings),
  catchUp: async () => replica?.catchUp(),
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
