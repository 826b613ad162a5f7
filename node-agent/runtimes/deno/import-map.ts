import { z } from "zod";
import type { PackageFiles } from "../../../files/module-package.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";

const BINDINGS = "@post-cortex/module";

const Config = z.object({ imports: z.record(z.string(), z.string()).default({}) });

/**
 * The `imports` of a module's deno.json, which is all of that file that counts, with pcx's own bindings over them.
 * `bindings` holds a URL for each path below the bindings' name.
 */
export function importMap(files: PackageFiles, folder: URL, bindings: Readonly<Record<string, string>>): object {
  const own = Object.entries(importsOf(files)).flatMap(([name, target]) => {
    if (!target.startsWith("npm:")) return [[name, URL.canParse(target) ? target : new URL(target, folder).href]];
    // In deno.json, and not in a plain import map, a package's name also stands for the files below it.
    const below = name.endsWith("/") ? [] : [[`${name}/`, `npm:/${target.slice("npm:".length)}/`]];
    return [[name, target], ...below];
  });
  const supplied = Object.entries(bindings).map(([path, url]) => [BINDINGS + path, url]);
  return Object.fromEntries([...own, ...supplied]);
}

function importsOf(files: PackageFiles): Record<string, string> {
  const config = files.get("deno.json");
  try {
    return config ? Config.parse(JSON.parse(new TextDecoder().decode(config))).imports : {};
  } catch (error) {
    throw new PcxError("invalid", `its deno.json cannot be read as plain JSON, with no comments: ${messageOf(error)}`);
  }
}
