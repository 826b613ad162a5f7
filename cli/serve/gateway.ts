import { lockFolder } from "../../mesh/folder-lock.ts";
import { ConfigFile } from "../config/config-file.ts";
import type { Output } from "../output.ts";
import { findLeftOutboxes } from "./left-outboxes.ts";
import { Life } from "./life.ts";
import { startMeshGateway } from "./mesh-gateway.ts";
import { serveMetrics } from "./metrics-listener.ts";
import { followSettings, type ServeOptions, seatOf, settingsOf } from "./options.ts";
import { Workers } from "./workers.ts";

export function runGateway(options: ServeOptions, output: Output): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Life.run(settingsOf(options, file), async (life) => {
    const seat = seatOf(options, "gateway");
    life.onStop(await lockFolder(seat.folder));
    const workers = new Workers(life, seat, options.workers);
    const metrics = life.settings.metrics && (await serveMetrics(life, life.settings.metrics, () => workers.metrics()));
    const plan = {
      keyFile: options.key as string,
      otherUrls: metrics ? [metrics] : [],
      leftOutboxes: findLeftOutboxes(seat.folder, workers.count > 0 ? workers.folders : [seat.folder]),
    };
    const gateway = workers.count > 0 ? await workers.start(plan) : await startMeshGateway(life, seat, plan);
    followSettings(life, options, file);
    await output.one({ name: seat.name, gateway, metrics }, `The gateway ${seat.name} is ready at ${gateway}`);
  });
}
