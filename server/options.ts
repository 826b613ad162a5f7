import { hash } from "node:crypto";
import { hostname } from "node:os";
import { join, resolve } from "node:path";
import { z } from "zod";
import { ConfigFile, DEFAULT_CONFIG_FILE } from "../config-file/config-file.ts";
import { ListenAddress, Settings } from "../proto/config/settings.ts";
import { Name } from "../proto/fields.ts";
import { parse } from "../proto/validation.ts";
import type { Lifecycle } from "./lifecycle.ts";

/** The flags of `up`, `host`, `gateway` and `node`. */
export interface ServeOptions {
  readonly data: string;
  readonly config?: string;
  readonly name?: string;
  readonly nats?: string[];
  readonly key?: string;
  readonly listen?: string;
  readonly admin?: string;
  readonly metrics?: string;
  readonly denyFile?: string;
  readonly workers?: number;
}

/** Where a process announces that it is ready: to a person, or as JSON to a program. */
export interface ReadyOutput {
  readonly json: boolean;
  one(value: unknown, forPeople: string | readonly string[]): Promise<void>;
}

const Flags = z
  .object({ listen: ListenAddress, admin: ListenAddress, metrics: ListenAddress, denyFile: z.string() })
  .partial();

/** The file's settings, under the flags. */
export function settingsOf(options: ServeOptions, file: ConfigFile | undefined): Settings {
  const settings = file?.settings() ?? Settings.parse({});
  const flags = Object.entries(parse(Flags, options)).filter(([, value]) => value !== undefined);
  return {
    ...settings,
    denyFile: settings.denyFile ?? join(options.data, "deny.txt"),
    ...Object.fromEntries(flags),
    nats: { ...settings.nats, servers: options.nats ?? settings.nats.servers },
  };
}

/** What no sandbox may see: the data folder, the key, the file, and the other files that it names. */
export function protectedPathsOf(
  { data, key, config = DEFAULT_CONFIG_FILE }: ServeOptions,
  lifecycle: Lifecycle,
  file: ConfigFile | undefined,
): string[] {
  const { tls, nats, denyFile } = lifecycle.settings;
  const named = [key, tls.gateway?.key, tls.admin?.key, nats.creds, nats.tls?.key, denyFile];
  return [data, config, ...named.flatMap((path) => path ?? []), ...(file?.files ?? [])];
}

/** Where a process keeps what is its alone, and what the fleet calls it. */
export interface InstanceId {
  readonly name: string;
  readonly folder: string;
}

/** The name stays the same across restarts, and differs between two processes on one machine. */
export function instanceIdOf({ data, name }: ServeOptions, command: string): InstanceId {
  const folder = resolve(data, command);
  const madeUp = `${hostname().slice(0, 60)}-${command}-${hash("sha256", folder).slice(0, 4)}`;
  return { folder, name: name === undefined ? madeUp : parse(Name, name) };
}

/** For a tier of a mesh, which takes only its own settings from a changed file. */
export function followSettings(lifecycle: Lifecycle, options: ServeOptions, file: ConfigFile | undefined): void {
  lifecycle.reloadOnChange(file?.files ?? new Set(), async () =>
    lifecycle.adopt(settingsOf(options, file && new ConfigFile(options.config))),
  );
}
