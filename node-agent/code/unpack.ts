import { symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { ENTRY_FILES, type PackageFiles } from "../../files/module-package.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { place } from "./place.ts";
import { stripTypes } from "./typescript.ts";

/** Writes a package's files where Node can run them, and returns its entry. */
export async function unpack(files: PackageFiles, folder: string): Promise<string> {
  const entry = ENTRY_FILES.find((name) => files.has(name)) ?? "";
  if (entry.endsWith(".py")) throw new PcxError("invalid", "it is in Python; install it with pcx module install");
  for (const [path, content] of files) {
    const target = join(folder, path);
    if (!path.endsWith(".ts") || path.endsWith(".d.ts")) place(target, content);
    else {
      // Node judges a file by where its links lead, so `./x.ts` and `./x.js` both import this, and no code is rewritten.
      place(`${target}.mjs`, compile(path, content));
      const asJavaScript = path.replace(/ts$/, "js");
      for (const name of files.has(asJavaScript) ? [path] : [path, asJavaScript]) {
        symlinkSync(`${basename(path)}.mjs`, join(folder, name));
      }
    }
    await setImmediate();
  }
  return join(folder, entry);
}

/** A file with a mistake fails the module only if it is imported. */
function compile(path: string, content: Uint8Array): string {
  try {
    return stripTypes(new TextDecoder("utf-8", { fatal: true }).decode(content), path);
  } catch (error) {
    return `throw new SyntaxError(${JSON.stringify(messageOf(error))});`;
  }
}
