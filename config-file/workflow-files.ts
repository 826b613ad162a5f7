import { dirname, relative } from "node:path";
import { readTextFile } from "../files/text-file.ts";
import { type Manifest, workspacesOf } from "../proto/config/manifest.ts";
import type { WorkflowSource } from "../proto/workflow/format.ts";

/** Puts each workflow's text in place of its path or pattern. Adds what it read to `files`, with the folders. */
export async function readWorkflowFiles(manifest: Manifest, files?: Set<string>): Promise<void> {
  for (const [, { workflows = [] }] of workspacesOf(manifest)) {
    const paths = new Set<string>();
    for (const pattern of workflows.filter((each) => typeof each === "string"))
      for (const path of await pathsOf(pattern, files)) paths.add(path);
    for (const path of paths) files?.add(path);
    const read = [...paths].map((path): WorkflowSource => ({ file: relative(".", path), source: readTextFile(path) }));
    workflows.splice(0, Infinity, ...workflows.filter((each) => typeof each !== "string"), ...read);
  }
}

async function pathsOf(pattern: string, files: Set<string> | undefined): Promise<string[]> {
  if (!pattern.includes("*")) return [pattern];
  const { glob } = await import("tinyglobby");
  // Only the part with the wildcard is a pattern: the folders above it may have any name.
  const folder = dirname(`${pattern.slice(0, pattern.indexOf("*"))}*`);
  files?.add(folder);
  return (await glob(relative(folder, pattern), { cwd: folder, absolute: true, expandDirectories: false })).sort();
}
