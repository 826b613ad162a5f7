import { join } from "node:path";
import { type Manifest, workspacesOf } from "../proto/config/manifest.ts";
import { readOpenApiFiles } from "./openapi-files.ts";
import { readWorkflowFiles } from "./workflow-files.ts";

/**
 * Puts each module's package or description, and each workflow's text, in place of its path, which no host can read.
 * Adds what it read to `files`.
 */
export async function withPackages(
  manifest: Manifest,
  files?: Set<string>,
  warn?: (warning: string) => void,
): Promise<Manifest> {
  for (const [, { modules = {} }] of workspacesOf(manifest)) {
    for (const [name, { path, ...config }] of Object.entries(modules)) {
      if (path === undefined) continue;
      const { ENTRY_FILES, packFolder } = await import("../files/module-package.ts");
      for (const entry of ENTRY_FILES) files?.add(join(path, entry));
      modules[name] = { ...config, package: Buffer.from(await packFolder(path)).toString("base64") };
    }
  }
  for (const warning of await readOpenApiFiles(manifest, files)) warn?.(warning);
  await readWorkflowFiles(manifest, files);
  return manifest;
}
