import { readWorkflowFiles } from "../config-file/workflow-files.ts";
import type { BuiltIn } from "../host/core/catalog/entry.ts";
import type { Host } from "../host/host.ts";
import { askOf } from "../host/workflows/permissions/coverage.ts";
import { checkAlone, compileTogether, readDraft, requestedBy } from "../host/workflows/versions/compile.ts";
import type { Mesh } from "../mesh/mesh.ts";
import { type Manifest, workspacesOf } from "../proto/config/manifest.ts";
import type { Checked } from "../proto/workflow/api.ts";
import type { WorkflowSource } from "../proto/workflow/format.ts";
import { builtInsOfHost } from "../server/built-ins.ts";

/** All but what they call, which only a host knows in full. */
export async function checkDeclaredWorkflows(manifest: Manifest): Promise<void> {
  await readWorkflowFiles(manifest);
  for (const [, { workflows = [] }] of workspacesOf(manifest))
    for (const source of workflows) checkAlone(readDraft(source as WorkflowSource));
}

/** Against the built-in tools and each other. The modules are made only to be asked what they declare. */
export async function checkWithoutHost(sources: readonly WorkflowSource[]): Promise<Checked[]> {
  const absentHost = { loadInstaller: async () => ({}) } as Host;
  const builtIns = builtInsOfHost({} as Mesh, () => absentHost);
  const declarations = new Map<string, ReturnType<BuiltIn["load"]>>();
  const compiled = await compileTogether(sources.map(readDraft), {
    modules: [...builtIns.keys()],
    workflows: [],
    caveat: "no host is running, so only the built-in modules and the files given are known",
    async module(name) {
      const loading = declarations.get(name) ?? (builtIns.get(name) as BuiltIn).load();
      declarations.set(name, loading);
      return (await loading).declaration;
    },
    workflow: async () => [],
  });
  return Array.from(compiled, ([name, each]) => ({ name, asks: requestedBy(each).map(askOf) }));
}
