/** The registries that npm and uv would use here, read from their own settings. */
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { parse as parseIni } from "ini";
import { parse as parseToml } from "smol-toml";
import { readTextFile } from "../../../files/text-file.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { RegistryName } from "../../../proto/gateway/download.ts";

export interface MachineRegistry {
  readonly url: URL;
  readonly authorization?: string | undefined;
}

export interface Machine {
  readonly env: NodeJS.ProcessEnv;
  readonly cwd: string;
  readonly home: string;
  /** The folders that hold the settings of all users. */
  readonly npmEtc: string;
  readonly etc: string;
}

interface UvSettings {
  readonly index?: readonly { readonly name?: string; readonly url?: string; readonly default?: boolean }[];
  readonly "index-url"?: string;
  readonly pip?: UvSettings;
}

export function thisMachine(): Machine {
  const prefix = dirname(dirname(process.execPath));
  return { env: process.env, cwd: process.cwd(), home: homedir(), npmEtc: join(prefix, "etc"), etc: "/etc" };
}

export function registryOn(machine: Machine, name: RegistryName): MachineRegistry {
  return name === "pypi" ? uvIndex(machine) : npmRegistry(machine, name);
}

function npmRegistry({ env, cwd, home, npmEtc }: Machine, scope: string): MachineRegistry {
  const fromEnv = Object.fromEntries(
    Object.entries(env)
      .filter(([key, value]) => value && /^npm_config_/i.test(key))
      .map(([key, value]) => [
        key.slice("npm_config_".length).replace(/^[^/]+$/, (plain) => plain.toLowerCase()),
        value,
      ]),
  );
  const weakestFirst = [
    fromEnv.globalconfig ?? join(npmEtc, "npmrc"),
    fromEnv.userconfig ?? join(home, ".npmrc"),
    join(cwd, ".npmrc"),
  ];
  const settings = Object.assign({}, ...weakestFirst.map((file) => readSettings(file, parseIni)), fromEnv);
  const setting = (key: string): string | undefined =>
    settings[key]?.toString().replace(/\$\{(\w+)\??\}/g, (_: string, name: string) => env[name] ?? "");

  const registry = located(setting(`${scope}:registry`) || setting("registry") || "https://registry.npmjs.org", "npm");
  // A key is filed under the registry's address, or under any folder above it.
  for (
    let place = `//${registry.url.host}${registry.url.pathname}`;
    place !== "//";
    place = place.replace(/[^/]*\/$/, "")
  ) {
    const field = (name: string): string | undefined =>
      setting(`${place}:${name}`) ?? setting(`${place.slice(0, -1)}:${name}`);
    const [token, pair, user, password] = ["_authToken", "_auth", "username", "_password"].map(field);
    if (token) return { ...registry, authorization: `Bearer ${token}` };
    if (pair) return { ...registry, authorization: `Basic ${pair}` };
    if (user && password)
      return { ...registry, authorization: basic(user, Buffer.from(password, "base64").toString()) };
  }
  return registry;
}

function uvIndex({ env, cwd, home, etc }: Machine): MachineRegistry {
  const files = env.UV_CONFIG_FILE
    ? [env.UV_CONFIG_FILE]
    : [join(cwd, "uv.toml"), join(env.XDG_CONFIG_HOME || join(home, ".config"), "uv/uv.toml"), join(etc, "uv/uv.toml")];
  const [, named, given] = /^(?:([\w.-]+)=)?(.*)$/.exec(env.UV_DEFAULT_INDEX || env.UV_INDEX_URL || "") ?? [];
  const strongestFirst = [
    { name: named, url: given },
    ...files.flatMap((file) => indexesOf(readSettings(file, parseToml))),
  ];
  const { name = "", url = "https://pypi.org/simple" } = strongestFirst.find((index) => index.url) ?? {};
  const prefix = `UV_INDEX_${name.toUpperCase().replace(/\W/g, "_")}`;
  const [user, password] = [env[`${prefix}_USERNAME`], env[`${prefix}_PASSWORD`]];
  return { ...located(url, "uv"), ...((user || password) && { authorization: basic(user, password) }) };
}

function indexesOf(settings: UvSettings): { name?: string; url?: string | undefined }[] {
  const own = [...(settings.index?.filter((index) => index.default) ?? []), { url: settings["index-url"] }];
  return settings.pip ? [...indexesOf(settings.pip), ...own] : own;
}

function readSettings(file: string, parse: (text: string) => object): object {
  if (!existsSync(file)) return {};
  const text = readTextFile(file);
  try {
    return parse(text);
  } catch {
    // The parser's own message quotes the file, which may hold a key.
    throw new PcxError("unavailable", `${file} is not valid; fix it, or set customModules.registries`);
  }
}

function located(written: string, program: string): MachineRegistry {
  const url = URL.parse(written.trim().replace(/\/*$/, "/"));
  if (url?.protocol !== "https:" && url?.protocol !== "http:") {
    const why = `the registry that ${program} uses on the gateway's machine is not an http:// or https:// URL`;
    throw new PcxError("unavailable", `${why}; set customModules.registries`);
  }
  const { username, password } = url;
  const authorization = username ? basic(decodeURIComponent(username), decodeURIComponent(password)) : undefined;
  return { url: new URL(url.origin + url.pathname), authorization };
}

function basic(user = "", password = ""): string {
  return `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`;
}
