import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { generateMessages } from "../../bindings/generate/index.ts";
import { packFolder, readPackage } from "../../files/module-package.ts";
import { CUSTOM_ENTRY_FILES } from "../../proto/module/runtimes.ts";

/** Writes into a module's folder what a node would generate there, and gives the paths. */
export async function writeMessages(folder: string): Promise<string[]> {
  const files = await readPackage(await packFolder(folder));
  const generated = generateMessages(files, files.has(CUSTOM_ENTRY_FILES.python) ? "python" : "deno");
  for (const [path, code] of generated) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await writeFile(join(folder, path), code);
  }
  return [...generated.keys()];
}
