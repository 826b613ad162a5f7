import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { type Client, createClient } from "../../client/index.ts";
import { DEFAULT_CONFIG_FILE, fillAndCheck } from "../../config-file/config-file.ts";
import { YamlFile } from "../../files/yaml-file.ts";
import { Manifest } from "../../proto/config/manifest.ts";
import { PcxError } from "../../proto/failure.ts";
import { hasOwnerFile, readOwnerFile } from "../../server/owner-file.ts";
import type { GlobalOptions } from "../action.ts";
import { connect } from "../connect.ts";
import type { Output } from "../output.ts";

const ANY_PORT = "127.0.0.1:0";

/** The running host, or else a `pcx up` that lasts as long as the work. */
export async function withAnyHost<T>(
  options: GlobalOptions,
  output: Output,
  work: (client: Client) => Promise<T>,
): Promise<T> {
  if (process.env.PCX_URL || hasOwnerFile(options.data)) return work(await connect(options));
  output.note("no pcx is running here, so starting one for this test");
  const policy = policyInFile();
  const folder = await mkdtemp(join(tmpdir(), "pcx-test-module-"));
  const [file, data] = [join(folder, DEFAULT_CONFIG_FILE), join(folder, "data")];
  await writeFile(file, JSON.stringify({ listen: ANY_PORT, admin: ANY_PORT, drain: "1s" }));
  const args = [...process.execArgv, process.argv[1] as string, "up", "--json", "--data", data, "-c", file];
  const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "pipe"] });
  const [ended, complaints] = [once(child, "close"), text(child.stderr)];
  const stop = (): void => void child.kill();
  process.on("SIGINT", stop).on("SIGTERM", stop);
  try {
    await Promise.race([once(child.stdout, "data"), ended]);
    if (!hasOwnerFile(data)) throw new PcxError("unavailable", `that pcx did not start:\n${await complaints}`);
    const client = createClient(readOwnerFile(data));
    await client.apply(policy);
    return await work(client);
  } finally {
    stop();
    await ended;
    await rm(folder, { recursive: true, force: true });
  }
}

/** `customModules`, and the connections that it names, so that no other secret of the file need be at hand. */
function policyInFile(): Manifest {
  if (!existsSync(DEFAULT_CONFIG_FILE)) return {};
  const file = new YamlFile(DEFAULT_CONFIG_FILE);
  const written = (file.value ?? {}) as Manifest;
  const { customModules } = fillAndCheck(file, Manifest, { customModules: written.customModules ?? {} }) as Manifest;
  const names = Object.values(customModules?.registries ?? {}).flatMap((each) =>
    typeof each === "string" ? [] : each.connection,
  );
  const connections = Object.fromEntries(
    Object.entries(written.connections ?? {}).filter(([name]) => names.includes(name)),
  );
  return { ...fillAndCheck(file, Manifest, { connections }), customModules };
}
