import { readTextFile } from "../files/text-file.ts";
import { YamlFile } from "../files/yaml-file.ts";
import { type Manifest, workspacesOf } from "../proto/config/manifest.ts";
import { parseJson } from "../proto/json.ts";

/**
 * Puts the chosen part of each OpenAPI description in place of its path. Adds what it read to `files`.
 * Resolves with a line for each operation that is left out. A module that holds one of the `unfilled` values, which
 * are named by their keys joined with dots, is passed over.
 */
export async function readOpenApiFiles(
  manifest: Manifest,
  files?: Set<string>,
  unfilled: readonly string[] = [],
): Promise<string[]> {
  const leftOut: string[] = [];
  for (const [workspace, { modules = {} }] of workspacesOf(manifest)) {
    const above = manifest.workspaces?.[workspace] ? `workspaces.${workspace}.` : "";
    for (const [name, config] of Object.entries(modules)) {
      const file = config.openapi?.file;
      if (file === undefined || unfilled.some((keys) => keys.startsWith(`${above}modules.${name}.`))) continue;
      files?.add(file);
      const { prepareOpenApi } = await import("../host/core/openapi/prepare.ts");
      const prepared = await prepareOpenApi(name, config, readDescription(file));
      modules[name] = prepared.config;
      leftOut.push(...prepared.leftOut);
    }
  }
  return leftOut;
}

function readDescription(file: string): unknown {
  const text = readTextFile(file);
  try {
    return parseJson(text);
  } catch {
    // Many times slower, but it reads both forms, and tells a mistake by its line.
    return new YamlFile(file, text).value;
  }
}
