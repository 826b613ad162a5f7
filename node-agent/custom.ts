import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { generateMessages } from "../bindings/generate/index.ts";
import { isLeftOut, readPackage } from "../files/module-package.ts";
import { PcxError } from "../proto/failure.ts";
import { CUSTOM_ENTRY_FILES, type CustomSource } from "../proto/module/runtimes.ts";
import { Archives } from "./code/archives.ts";
import { place } from "./code/place.ts";
import type { Jobs, LaunchSite } from "./launch.ts";
import type { Bounds } from "./sandbox/sandbox.ts";

/** Unpacks a custom module. Its jobs may read their own code, and touch nothing else. */
export async function prepareCustom(site: LaunchSite, source: CustomSource, bounds: Bounds): Promise<Jobs> {
  const { code, offLimits } = site;
  const runtime = await site.runtimes.get(source.runtime);
  const exposed = runtime.libraries.map((path) => offLimits.touchedBy(path)).find(Boolean);
  if (exposed) throw new PcxError("denied", `the files of ${runtime.program} overlap ${exposed}, which is protected`);

  const archives = new Archives(site.blobs);
  const packed = await readPackage(await archives.fetch(source.custom, "its package"));
  const entry = CUSTOM_ENTRY_FILES[source.runtime];
  if (!packed.has(entry)) throw new PcxError("invalid", `its package has no ${entry}`);
  // What is generated comes last, so that what runs is what the proto says.
  const files = new Map([
    ...[...packed].filter(([path]) => !path.split("/").some(isLeftOut)),
    ...[...generateMessages(packed, source.runtime)].map(([path, text]) => [path, Buffer.from(text)] as const),
  ]);

  return code.inNewFolder(async (root, release) => {
    const folder = join(root, "module");
    for (const [path, content] of files) {
      place(join(folder, path), content);
      await setImmediate();
    }
    const { dependencies } = source;
    const { env, serve, test } = await runtime.prepare({ root, folder, files, dependencies, archives, code, bounds });
    const { program, libraries } = runtime;
    const job = {
      program,
      env,
      cwd: folder,
      programs: [program],
      code: [root, ...code.shared, ...libraries],
      directories: [],
      readOnly: true,
      bounds,
    };
    // Tests get a module's walls too, and a channel that nobody answers.
    return {
      serve: { ...job, kind: "module", args: serve },
      test: test && { ...job, kind: "module", args: test },
      release,
    };
  });
}
