import { realpathSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { z } from "zod";
import { PcxError } from "../../../proto/failure.ts";
import type { DenoReport, Dependency } from "../../../proto/module/runtimes.ts";
import { makeFolder, place } from "../../code/place.ts";
import { librariesOf } from "../../paths.ts";
import { heapFlags } from "../node.ts";
import { ask, type Commands, isAtLeast, type ModuleLayout, type RuntimeSearch } from "../runtime.ts";
import { importMap } from "./import-map.ts";

/** Older ones cannot serve on an inherited socket. */
const OLDEST = "2.9";
const DESCRIBE = "console.log(JSON.stringify({ version: Deno.version.deno, program: Deno.execPath() }))";
/** With a cache that it cannot write to, Deno keeps none, and needs no home folder. */
const ENVIRONMENT = { DENO_DIR: "/dev/null", DENO_NO_UPDATE_CHECK: "1", NO_COLOR: "1" };
const TEST_FILE = /^tests\/(.*\/)?[^/]*test[^/]*\.m?[jt]s$/;

const Described = z.object({ version: z.string(), program: z.string() });

export const deno: RuntimeSearch<DenoReport> = {
  variable: "PCX_DENO",
  names: ["deno"],
  needed: `Deno ${OLDEST} or later`,
  howToGet: "get it with `npm install --global deno`",
  async open(candidate) {
    // What is on the PATH may be a script that starts it.
    const described = Described.parse(await ask(candidate, ["eval", "--no-config", DESCRIBE], ENVIRONMENT));
    const { version } = described;
    if (!isAtLeast(version, OLDEST)) throw new Error(`it is Deno ${version}`);
    const program = realpathSync(described.program);
    return { report: { version }, program, libraries: librariesOf(program), prepare };
  },
};

async function prepare(layout: ModuleLayout): Promise<Commands> {
  const { root, folder, files, code, bounds } = layout;
  await placePackages(layout);
  const url = (name: string): string => pathToFileURL(code.own(name)).href;
  const bindings = { "": url("node-agent/runtimes/deno/bindings"), "/testing": url("bindings/typescript/testing") };
  const map = join(root, "imports.json");
  place(map, JSON.stringify({ imports: importMap(files, pathToFileURL(`${folder}/`), bindings) }));
  // No file of the module's configures Deno, and nothing is downloaded.
  const flags = [
    ...["--no-config", "--no-lock", "--no-check", "--no-remote", "--cached-only", "--node-modules-dir=manual"],
    ...["--no-prompt", "--allow-env", `--allow-read=${[root, ...code.shared]}`, `--import-map=${map}`],
    `--v8-flags=${heapFlags(bounds)}`,
  ];
  const tests = [...files.keys()].filter((path) => TEST_FILE.test(path));
  return {
    env: ENVIRONMENT,
    serve: ["run", ...flags, "module.ts"],
    test: tests.length > 0 ? ["test", ...flags, ...tests] : undefined,
  };
}

/** As `deno install` lays them out: each package once, beside links to the ones that it needs. */
async function placePackages({ folder, dependencies, archives }: ModuleLayout): Promise<void> {
  const top = join(folder, "node_modules");
  const keyOf = ({ name, version }: Dependency): string => `${name}@${version}`;
  const packages = new Map(dependencies.map((dependency) => [keyOf(dependency), dependency]));
  const beside = (dependency: Dependency, name = dependency.name): string =>
    join(top, ".deno", keyOf(dependency).replace("/", "+"), "node_modules", name);
  const links = new Map<string, string>();
  for (const dependency of packages.values()) {
    await archives.unpackTarball(dependency, beside(dependency));
    if (dependency.direct) links.set(join(top, dependency.name), beside(dependency));
    for (const [name, key] of Object.entries(dependency.needs ?? {})) {
      const needed = packages.get(key);
      if (!needed) throw new PcxError("invalid", `its package ${dependency.name} needs ${key}, which is not locked`);
      if (name !== dependency.name) links.set(beside(dependency, name), beside(needed));
    }
  }
  for (const [path, target] of links) {
    makeFolder(dirname(path));
    symlinkSync(target, path);
  }
}
