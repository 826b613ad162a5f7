import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { PcxError } from "../../../proto/failure.ts";
import { PythonReport } from "../../../proto/module/runtimes.ts";
import { bestWheel } from "../../../proto/module/wheels.ts";
import { librariesOf } from "../../paths.ts";
import { ask, type Commands, isAtLeast, type ModuleLayout, type RuntimeSearch } from "../runtime.ts";

const OLDEST = "3.11";
/** No settings from the environment, no packages of the machine's, and nothing written. */
const ISOLATED = ["-I", "-S", "-B"];
const DESCRIBE = fileURLToPath(new URL("describe.py", import.meta.url));

const Described = z.object({ report: PythonReport, program: z.string(), code: z.array(z.string()) });

export const python: RuntimeSearch<PythonReport> = {
  variable: "PCX_PYTHON",
  names: [...["3.15t", "3.14t", "3.13t"], ...["3", "3.15", "3.14", "3.13", "3.12", "3.11"]].map(
    (version) => `python${version}`,
  ),
  needed: `CPython ${OLDEST} or later`,
  howToGet: "get it with `uv python install 3.14t`",
  async open(candidate) {
    const { report, ...paths } = Described.parse(await ask(candidate, [...ISOLATED, DESCRIBE]));
    const { version, markers } = report;
    if (markers.implementation_name !== "cpython" || !isAtLeast(version, OLDEST)) {
      throw new Error(`it is ${markers.platform_python_implementation} ${version}`);
    }
    const program = realpathSync(paths.program);
    const libraries = [...librariesOf(program), ...paths.code.filter(existsSync).map((path) => realpathSync(path))];
    return { report, program, libraries, prepare: (layout) => prepare(layout, report) };
  },
};

async function prepare(layout: ModuleLayout, report: PythonReport): Promise<Commands> {
  const { root, folder, files, dependencies, archives, code } = layout;
  const packages = join(root, "packages");
  for (const name of new Set(dependencies.map((dependency) => dependency.name))) {
    const wheels = dependencies.filter((dependency) => dependency.name === name);
    const wheel = bestWheel(wheels, report);
    if (!wheel) {
      const own = `${report.freeThreaded ? "free-threaded " : ""}Python ${report.version} on ${report.machine}`;
      throw new PcxError("unavailable", `none of its wheels of ${name} fits this node's ${own}; install it again`);
    }
    await archives.unpackWheel(wheel, packages);
  }
  const bindings = code.ownPython("bindings/python");
  const start = join(code.ownPython("node-agent/runtimes/python"), "start.py");
  const command = (action: string): string[] => [
    ...ISOLATED,
    "-u",
    "-X",
    "utf8",
    start,
    action,
    bindings,
    folder,
    packages,
  ];
  const hasTests = [...files.keys()].some((path) => /^tests\/(.*\/)?[^/]*test[^/]*\.py$/.test(path));
  return { env: { OPENSSL_CONF: "/dev/null" }, serve: command("serve"), test: hasTests ? command("test") : undefined };
}
