import type { Logger } from "pino";
import { messageOf } from "../../../proto/failure.ts";
import type { WorkflowDocument } from "../../../proto/workflow/documents.ts";
import type { Store } from "../../core/store/store.ts";
import { beyond } from "../permissions/coverage.ts";
import { readDraft } from "./compile.ts";
import type { Library } from "./library.ts";
import { addVersion, approvedPermissions } from "./versions.ts";

/**
 * Asks again for each workflow that a custom module's new version has taken beyond its approval. Its steps are refused
 * whether or not this is done, so this only spares someone adding it again. Every host tries, and the first one counts.
 */
export async function requestReapprovals(
  store: Store,
  library: Library,
  log: Logger,
  workspace: string,
): Promise<void> {
  for (const workflow of store.documents.list("workflow", workspace)) {
    await requestReapproval(store, library, workflow).catch((error: unknown) =>
      log.warn({ workspace, name: workflow.name }, `a workflow no longer fits its modules: ${messageOf(error)}`),
    );
  }
}

async function requestReapproval(store: Store, library: Library, workflow: WorkflowDocument): Promise<void> {
  const { workspace, name, owner, latest, active } = workflow;
  const approved = approvedPermissions(store.documents, workflow);
  // A later version is waiting, or a person has refused it.
  if (active?.number !== latest.number || !approved.some((each) => "through" in each)) return;
  const candidate = await library.compile(workspace, readDraft({ source: (await library.load(latest)).source }));
  if (beyond(approved, candidate.compiled.permissions).length === 0) return;
  await library.store(candidate);
  const attribution = { author: "pcx", reason: `ask again for workflow ${name}, since a module changed` };
  await store.change(attribution, (transaction) => {
    const isUnchanged = transaction.documents.get("workflow", workspace, name)?.latest.hash === latest.hash;
    if (isUnchanged) addVersion(transaction, candidate, owner, latest.addedBy);
  });
}
