import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { register } from "prom-client";
import { lockFolder } from "../../mesh/folder-lock.ts";
import type { Endpoint } from "../../proto/http.ts";
import { ConfigFile } from "../config/config-file.ts";
import type { Output } from "../output.ts";
import { findLeftOutboxes } from "./left-outboxes.ts";
import { Life } from "./life.ts";
import { explainListenError, urlOf } from "./listening.ts";
import { startMeshGateway } from "./mesh-gateway.ts";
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

async function serveMetrics(life: Life, endpoint: Endpoint, read: () => Promise<string>): Promise<string> {
  const server = createServer((request, response) => {
    if (request.url !== "/metrics") response.writeHead(404).end();
    else {
      read().then(
        (text) => response.writeHead(200, { "Content-Type": register.contentType }).end(text),
        () => response.writeHead(503).end(),
      );
    }
  });
  await once(server.listen(endpoint), "listening").catch(explainListenError("metrics", endpoint));
  life.onStop(() => server.close().closeAllConnections());
  const { address: host, port } = server.address() as AddressInfo;
  return urlOf({ host, port }, undefined);
}
