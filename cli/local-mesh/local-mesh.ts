/** `pcx mesh`: each tier as a process of its own, on one NATS server, all on this machine. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { createKeyFile } from "../../access/keyring.ts";
import { createClient } from "../../client/index.ts";
import { ConfigFile } from "../../config-file/config-file.ts";
import { withPackages } from "../../config-file/packages.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { PcxError } from "../../proto/failure.ts";
import { type Endpoint, formatEndpoint } from "../../proto/http.ts";
import { Lifecycle } from "../../server/lifecycle.ts";
import { type ServeOptions, settingsOf } from "../../server/options.ts";
import { checkUpDataMoved, localNatsStoreOf } from "../../server/stores.ts";
import { ownerAccess } from "../connect.ts";
import { type Output, table } from "../output.ts";
import { startLocalNats } from "./local-nats.ts";
import { supervise } from "./supervise.ts";

const PCX = fileURLToPath(new URL("../main.js", import.meta.url));
/** The second host and gateway listen this far above the first. */
const PORT_STEP = 10;

export interface LocalMeshOptions extends ServeOptions {
  readonly natsServer: string;
}

interface Started {
  readonly name: string;
  readonly pid: number | undefined;
  readonly url: string | undefined;
  readonly metrics?: string;
}

export function runLocalMesh(options: LocalMeshOptions, output: Output): Promise<void> {
  const file = ConfigFile.find(options.config);
  const manifest = file?.manifest();
  return Lifecycle.run(settingsOf(options, file), async (lifecycle) => {
    const { data, config, natsServer } = options;
    const { listen, admin, metrics, denyFile, nats } = lifecycle.settings;
    if (Object.values(nats).some(Boolean))
      throw new PcxError("invalid", "pcx mesh runs a NATS server of its own; take `nats` out of the file");
    lifecycle.onStop(await lockFolder(data));
    await checkUpDataMoved(data, !existsSync(localNatsStoreOf(data)), "--local", lifecycle.log);
    const key = join(data, "key");
    if (!existsSync(key)) createKeyFile(key);
    const { urlWithToken, ...server } = await startLocalNats(natsServer, data, lifecycle);
    const env = { ...process.env, PCX_NATS: urlWithToken };

    const start = async (tier: string, copy: number, flags: readonly string[] = []): Promise<Started> => {
      const name = `${tier}-${copy + 1}`;
      const own = ["--json", "--name", name, "--data", copy === 0 ? data : join(data, "second")];
      const args = [PCX, tier, ...own, ...(config === undefined ? [] : ["-c", config]), ...flags];
      const child = spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "inherit"] });
      const [line] = await supervise(lifecycle, name, child, once(createInterface(child.stdout), "line"));
      const ready = JSON.parse(line);
      if (ready.detail) throw new PcxError(ready.code, `${name} did not start: ${ready.detail}`);
      return { name, pid: child.pid, url: ready.gateway ?? ready.admin, metrics: ready.metrics };
    };
    const guarded = ["--key", key, "--deny-file", denyFile as string];
    // A host's metrics are one port above its gateway's.
    const scraped = (copy: number, above: number): string[] =>
      metrics ? ["--metrics", shifted(metrics, copy * PORT_STEP + above)] : [];
    const startHost = (copy: number): Promise<Started> =>
      start("host", copy, [...guarded, "--admin", shifted(admin, copy * PORT_STEP), ...scraped(copy, 1)]);
    const startGateway = (copy: number): Promise<Started> =>
      start("gateway", copy, [...guarded, "--listen", shifted(listen, copy * PORT_STEP), ...scraped(copy, 0)]);

    const first = await startHost(0);
    // Only a node can say what the file's modules declare, and its workflows are checked against that.
    const node = await start("node", 0);
    // A host applies its file only to an empty store.
    if (manifest) await createClient(await ownerAccess(data)).apply(await withPackages(manifest));
    const others = await Promise.all([startGateway(0), startGateway(1), startHost(1)]);
    const processes: Started[] = [{ name: "nats", ...server }, first, node, ...others].sort((a, b) =>
      a.name.localeCompare(b.name),
    );
    const rows = table(processes.map(({ name, url = "", pid }) => [`  ${name}`, url, `pid ${pid}`]));
    await output.one({ name: "mesh", processes }, [
      "The mesh is up. `pcx status` shows it, and Ctrl-C stops it.",
      ...rows,
    ]);
  });
}

function shifted({ host, port }: Endpoint, by: number): string {
  return formatEndpoint({ host, port: port && port + by });
}
