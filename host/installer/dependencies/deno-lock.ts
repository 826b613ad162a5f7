/** Reads `deno.lock`. Deno's own check would accept an entry with no hash, and fetch an entry's `tarball`. */
import { z } from "zod";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import type { RegistryName } from "../../../proto/gateway/download.ts";
import { checkCount, type Lock, type Mention, quoted, textOfLock } from "./lock-file.ts";

export const DENO_LOCK = "deno.lock";
const BINDINGS = ["@post-cortex/module", "pcx-mesh"];
const NAME = String.raw`(?:@\w[\w.-]{0,213}/)?\w[\w.-]{0,213}`;
/** What follows a `_` names the peers that the package was resolved with. */
const KEY = new RegExp(String.raw`^(${NAME})@(\d[a-zA-Z\d.+-]{0,127})(?:_.*)?$`);
/** `NAME` if only one version is locked, else its key; `ALIAS@npm:` may come first. */
const EDGE = new RegExp(`^(?:(${NAME})@npm:)?((${NAME})(?:@.+)?)$`);

const Names = z.array(z.string()).optional();
const Entry = z.object({
  integrity: z.string().optional(),
  dependencies: Names,
  optionalDependencies: Names,
  os: Names,
  cpu: Names,
  tarball: z.string().optional(),
});
type Entry = z.infer<typeof Entry>;

const File = z.object({
  specifiers: z.record(z.string(), z.string()).default({}),
  npm: z.record(z.string(), Entry).default({}),
  jsr: z.record(z.string(), z.unknown()).default({}),
  remote: z.record(z.string(), z.unknown()).default({}),
});

export interface NpmPackage {
  readonly name: string;
  readonly version: string;
  /** In base64. */
  readonly sha512: string;
  /** Each name that it imports, with the `NAME@VERSION` that this stands for. */
  readonly needs: Readonly<Record<string, string>>;
  readonly direct: boolean;
}

export function registryOfPackage(name: string): RegistryName {
  return name.startsWith("@") ? name.slice(0, name.indexOf("/")) : "npm";
}

/** Only what the module's own imports lead to. Optional packages that are built for one platform are left out. */
export function parseDenoLock(bytes: Uint8Array): Lock<NpmPackage> {
  const { specifiers, npm, jsr, remote } = readFile(bytes);
  const [foreign] = [...Object.keys(jsr).map((name) => `jsr:${name}`), ...Object.keys(remote)];
  if (foreign !== undefined)
    throw refusal(`${quoted(foreign)} is not in the npm registry; import only npm: and node:, such as node:assert`);
  checkCount(DENO_LOCK, Object.keys(npm).length);
  const entries = new Map(Object.entries(npm));
  const keysByName = new Map([...entries.keys()].map((key) => [partsOf(key).name, key]));
  const keyOf = (written: string): string => {
    const key = entries.has(written) ? written : keysByName.get(written);
    if (key === undefined)
      throw refusal(`${quoted(written)} is needed, and not locked; delete the file and lock again`);
    return key;
  };

  const direct = Object.entries(specifiers).map(([specifier, version]) =>
    keyOf(`${/^npm:(@?[^@]+)/.exec(specifier)?.[1] ?? specifier}@${version}`),
  );
  const packages = new Map<string, NpmPackage>();
  const mentions: Mention[] = [];
  // A set's loop also visits what is added to it.
  const reached = new Set(direct);
  for (const key of reached) {
    const entry = entries.get(key) as Entry;
    const { name, version } = partsOf(key);
    if (BINDINGS.includes(name)) throw refusal(`pcx gives the module its bindings; take ${name} out of the lock file`);
    if (entry.cpu?.length) throw nativeRefusal(name);
    if (entry.tarball !== undefined)
      mentions.push({ where: `${DENO_LOCK}, at ${name}`, registry: registryOfPackage(name), url: entry.tarball });

    const edgesOf = (written: string[] = []): [alias: string, key: string][] =>
      written.map((edge) => {
        const [, alias, target = edge, plainName = ""] = EDGE.exec(edge) ?? [];
        return [alias ?? plainName, keyOf(target)];
      });
    const optional = edgesOf(entry.optionalDependencies).filter(([, to]) => !isBuiltForOnePlatform(entries.get(to)));
    const edges = [...edgesOf(entry.dependencies), ...optional];
    for (const [, to] of edges) reached.add(to);
    const needs = Object.fromEntries(edges.map(([alias, to]) => [alias, idOf(to)]));
    const sha512 = sha512Of(name, entry);
    if (!packages.has(idOf(key)))
      packages.set(idOf(key), { name, version, sha512, needs, direct: direct.includes(key) });
  }
  return { packages: [...packages.values()], mentions };
}

export function nativeRefusal(name: string): PcxError {
  return refusal(
    `${name} is a native package, and a TypeScript module can load none; use one in JavaScript or WebAssembly`,
  );
}

function readFile(bytes: Uint8Array): z.infer<typeof File> {
  const text = textOfLock(DENO_LOCK, bytes);
  let json: { version?: unknown } | null;
  try {
    json = text.trim() ? JSON.parse(text) : { version: "5" };
  } catch (error) {
    throw refusal(`it is not JSON (${messageOf(error).replace(/\s+/g, " ")}); delete it and lock again`);
  }
  if (json?.version !== "4" && json?.version !== "5")
    throw refusal(
      `pcx reads versions 4 and 5 of this file, and this is ${quoted(String(json?.version))}; lock again with Deno 2`,
    );
  const { data, error } = File.safeParse(json);
  if (data) return data;
  throw refusal(
    `${quoted(z.core.toDotPath(error.issues[0]?.path ?? []))} is not as Deno writes it; delete the file and lock again`,
  );
}

function partsOf(key: string): { name: string; version: string } {
  const [, name, version] = KEY.exec(key) ?? [];
  if (!name || !version) throw refusal(`${quoted(key)} is not NAME@VERSION; delete the file and lock again`);
  return { name, version };
}

function idOf(key: string): string {
  const { name, version } = partsOf(key);
  return `${name}@${version}`;
}

function isBuiltForOnePlatform(entry: Entry | undefined): boolean {
  const namesOne = (systems: string[] = []): boolean => systems.length === 1 && !systems[0]?.startsWith("!");
  return Boolean(entry?.cpu?.length) || namesOne(entry?.os);
}

function sha512Of(name: string, { integrity = "" }: Entry): string {
  const digest = /(?:^|\s)sha512-([A-Za-z\d+/]{86}==)(?:\s|$)/.exec(integrity)?.[1];
  if (!digest) throw refusal(`${name} has no sha512 integrity; lock a version that has one`);
  return digest;
}

function refusal(why: string): PcxError {
  return new PcxError("invalid", `${DENO_LOCK}: ${why}`);
}
