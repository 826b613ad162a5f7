import { register } from "prom-client";
import { ConfigFile } from "../../config-file/config-file.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { findLeftOutboxes } from "../left-outboxes.ts";
import { Life } from "../lifecycle.ts";
import { serveMetrics } from "../metrics-listener.ts";
import { followSettings, type ReadyOutput, type ServeOptions, seatOf, settingsOf } from "../options.ts";
import { startMeshGateway } from "./mesh-gateway.ts";
import { Workers } from "./workers.ts";

export function runGateway(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Life.run(settingsOf(options, file), async (life) => {
    const seat = seatOf(options, "gateway");
    life.onStop(await lockFolder(seat.folder));
    const { workers: count = 1 } = options;
    const workers = count > 1 ? new Workers(life, seat, count) : undefined;
    const readMetrics = (): Promise<string> => (workers ?? register).metrics();
    const metrics = life.settings.metrics && (await serveMetrics(life, life.settings.metrics, readMetrics));
    const otherUrls = metrics ? [metrics] : [];
    const plan = {
      keyFile: options.key as string,
      leftOutboxes: findLeftOutboxes(seat.folder, workers?.folders ?? [seat.folder]),
    };
    await workers?.start(plan);
    const gateway = await (workers?.listen(otherUrls) ?? startMeshGateway(life, seat, plan, otherUrls));
    followSettings(life, options, file);
    await output.one({ name: seat.name, gateway, metrics }, `The gateway ${seat.name} is ready at ${gateway}`);
  });
}
