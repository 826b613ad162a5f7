import { register } from "prom-client";
import { ConfigFile } from "../../config-file/config-file.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { Lifecycle } from "../lifecycle.ts";
import { serveMetrics } from "../metrics-listener.ts";
import { followSettings, instanceIdOf, type ReadyOutput, type ServeOptions, settingsOf } from "../options.ts";
import { findOrphanedOutboxes } from "../orphaned-outboxes.ts";
import { startGateway } from "./start.ts";
import { Workers } from "./workers.ts";

/** `pcx gateway`. A single gateway runs in this process, and several run in workers. */
export function runGateway(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Lifecycle.run(settingsOf(options, file), async (lifecycle) => {
    const instanceId = instanceIdOf(options, "gateway");
    lifecycle.onStop(await lockFolder(instanceId.folder));
    const { workers: count = 1 } = options;
    const workers = count > 1 ? new Workers(lifecycle, instanceId, count) : undefined;
    const readMetrics = (): Promise<string> => (workers ?? register).metrics();
    const metrics =
      lifecycle.settings.metrics && (await serveMetrics(lifecycle, lifecycle.settings.metrics, readMetrics));
    const plan = {
      keyFile: options.key as string,
      metricsUrl: metrics,
      orphanedOutboxes: findOrphanedOutboxes(instanceId.folder, workers?.folders ?? [instanceId.folder]),
    };
    await workers?.start(plan);
    const gateway = await (workers ?? (await startGateway(lifecycle, instanceId, plan))).listen();
    followSettings(lifecycle, options, file);
    await output.one(
      { name: instanceId.name, gateway, metrics },
      `The gateway ${instanceId.name} is ready at ${gateway}`,
    );
  });
}
