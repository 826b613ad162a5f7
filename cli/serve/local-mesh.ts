/** `pcx mesh`: each tier as a process of its own, on one NATS server, all on this machine. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { createKeyFile } from "../../access/keyring.ts";
import { newToken } from "../../access/tokens.ts";
import { createClient } from "../../client/index.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { type Endpoint, formatEndpoint } from "../../proto/http.ts";
import { ConfigFile } from "../config/config-file.ts";
import { withPackages } from "../config/packages.ts";
import { ownerAccess } from "../connect.ts";
import { type Output, table } from "../output.ts";
import { Life } from "./life.ts";
import { type ServeOptions, settingsOf } from "./options.ts";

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
  return Life.run(settingsOf(options, file), async (life) => {
    const { data, config, natsServer } = options;
    const { listen, admin, metrics, denyFile, nats } = life.settings;
    if (Object.values(nats).some(Boolean))
      throw new PcxError("invalid", "pcx mesh runs a NATS server of its own; take `nats` out of the file");
    life.onStop(await lockFolder(data));
    const key = join(data, "key");
    if (!existsSync(key)) createKeyFile(key);
    // Without it, any user of this machine could change the configuration.
    const token = newToken();
    const server = await startNats(life, natsServer, data, token);
    const env = { ...process.env, PCX_NATS: server.url?.replace("//", `//${token}@`) };

    const start = async (tier: string, copy: number, flags: readonly string[] = []): Promise<Started> => {
      const name = `${tier}-${copy + 1}`;
      const own = ["--json", "--name", name, "--data", copy === 0 ? data : join(data, "second")];
      const args = [PCX, tier, ...own, ...(config === undefined ? [] : ["-c", config]), ...flags];
      const child = spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "inherit"] });
      const [line] = await supervise(life, name, child, once(createInterface(child.stdout), "line"));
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
    const processes = [server, first, node, ...others].sort((a, b) => a.name.localeCompare(b.name));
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

async function startNats(life: Life, program: string, data: string, token: string): Promise<Started> {
  const file = join(data, "nats.conf");
  const settings = {
    host: "127.0.0.1",
    port: -1,
    authorization: { token },
    jetstream: { store_dir: resolve(data, "nats") },
  };
  writeFileSync(file, JSON.stringify(settings), { mode: 0o600 });
  const child = spawn(program, ["-c", file], { stdio: ["ignore", "ignore", "pipe"] });
  let lastLine = "";
  const listening = new Promise<string>((found) =>
    createInterface(child.stderr).on("line", (line) => {
      lastLine = line;
      const address = /client connections on (\S+)/.exec(line)?.[1];
      if (address) found(address);
    }),
  );
  const address = await supervise(life, "nats", child, listening).catch((error) => {
    const advice = "install nats-server 2.9 or later, or name it with --nats-server";
    throw new PcxError("unavailable", `${program} did not start (${lastLine || messageOf(error)}); ${advice}`);
  });
  return { name: "nats", pid: child.pid, url: `nats://${address}` };
}

/** Stops the child with the mesh. One that ends sooner is not replaced, so that its loss can be watched. */
async function supervise<T>(life: Life, name: string, child: ChildProcess, ready: Promise<T>): Promise<T> {
  const closed = once(child, "close");
  // Ctrl-C reaches every child at once, and that is no loss.
  const tellOfLoss = (code: number | null): void => {
    if (code !== 0) life.log.warn(`${name} has ended`);
  };
  life.onStop(async () => {
    child.off("close", tellOfLoss).kill();
    await closed.catch(() => {});
  });
  const ended = closed.then(() => Promise.reject(new PcxError("unavailable", `${name} ended as it started`)));
  const result = await Promise.race([ready, ended]);
  child.once("close", tellOfLoss);
  return result;
}
