import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { register } from "prom-client";
import type { Endpoint } from "../../proto/http.ts";
import { ConfigFile } from "../config/config-file.ts";
import type { Output } from "../output.ts";
import { Life } from "./life.ts";
import { explainListenError, urlOf } from "./listening.ts";
import { startMeshGateway } from "./mesh-gateway.ts";
import { followSettings, type ServeOptions, seatOf, settingsOf } from "./options.ts";
import { Workers } from "./workers.ts";

export function runGateway(options: ServeOptions, output: Output): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Life.run(settingsOf(options, file), async (life) => {
    const seat = seatOf(options, "gateway");
    const keyFile = options.key as string;
    const workers = new Workers(life, seat, options.workers);
    const metrics = life.settings.metrics && (await serveMetrics(life, life.settings.metrics, () => workers.metrics()));
    const otherUrls = metrics ? [metrics] : [];
    const gateway =
      workers.count > 0
        ? await workers.start({ keyFile, otherUrls })
        : await startMeshGateway(life, seat, keyFile, otherUrls);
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
