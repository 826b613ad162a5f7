/**
 * The store that a backup came from may have gone on since, and may still be running. So whatever would act by itself
 * is held as it is restored, until a person lets it go on. The holds are stored before the commits that start a host.
 */
import type { Item } from "../../../mesh/backup/format.ts";
import { type Backup, restoreBackup } from "../../../mesh/backup/restore.ts";
import { encodeJson } from "../../../mesh/format.ts";
import type { Mesh, Snapshot } from "../../../mesh/mesh.ts";
import type { RestoreSummary } from "../../../proto/api/admin.ts";
import { documentKey, type Named } from "../../../proto/config/documents.ts";
import { hasEnded } from "../../../proto/workflow/api.ts";
import type { WorkflowDocument } from "../../../proto/workflow/documents.ts";
import { entryKey, eventsOf } from "../runs/journal.ts";
import { openKey, type RunEvent, RunState, shardOf } from "../runs/state.ts";
import { heldRunsPrefix, holdKey, newHold } from "./holds.ts";

const FREE_LEASE = encodeJson({ host: "(restore)" });

export async function restoreAndHold(mesh: Mesh, backup: Backup): Promise<RestoreSummary> {
  const { takenAt } = backup.summary;
  const runs = new RestoredRuns();
  const scheduled = scheduledWorkflows(backup.snapshot);

  async function* items(): AsyncGenerator<Item> {
    let beforeCommits = true;
    for await (const item of backup.items()) {
      const [label, body] = item;
      if (label.kind === "commit" && beforeCommits) {
        beforeCommits = false;
        yield* runs.end(takenAt);
        for (const workflow of scheduled) yield holdItem(workflow, "schedule", askAboutSchedule(takenAt), takenAt);
      }
      yield* label.kind === "state" && label.bucket === "runs" ? runs.read(label.key, body) : [item];
    }
  }
  await restoreBackup(mesh, { ...backup, items });
  return { ...backup.summary, heldRuns: runs.held, heldSchedules: scheduled.length };
}

/** Passes on the bucket of runs, which comes in key order, and ends each open run's journal with a hold. */
class RestoredRuns {
  held = 0;
  readonly #shards = new Set<string>();
  readonly #workflows = new Map<string, Named & { readonly runs: number }>();
  #journal: { readonly id: string; readonly state: RunState; entries: number } | undefined;

  *read(key: string, value: Uint8Array): Generator<Item> {
    const [folder, id = ""] = key.split("/");
    if (folder === "run" && key === entryKey(id, 0)) {
      yield* this.#holdIfOpen();
      this.#journal = { id, state: new RunState(), entries: 0 };
    }
    const journal = this.#journal;
    if (journal && key === entryKey(journal.id, journal.entries)) {
      for (const event of eventsOf(value)) journal.state.apply(event);
      journal.entries++;
    } else yield* this.#holdIfOpen();
    // A host takes up a shard's runs once it sees the lease, so those come last. An earlier restore's holds are
    // replaced.
    if (folder === "lease") this.#shards.add(id);
    else if (folder !== "hold" && folder !== "held") yield runsItem(key, value);
  }

  *end(takenAt: string): Generator<Item> {
    yield* this.#holdIfOpen();
    for (const workflow of this.#workflows.values())
      yield holdItem(workflow, "runs", askAboutRuns(workflow.runs, takenAt), takenAt);
    for (const shard of this.#shards) yield runsItem(`lease/${shard}`, FREE_LEASE);
  }

  /** By the journal, and not the list of open runs: a run may have begun after the backup had read that list. */
  *#holdIfOpen(): Generator<Item> {
    if (!this.#journal) return;
    const { id, state, entries } = this.#journal;
    const { status } = state.run;
    this.#journal = undefined;
    if (hasEnded(status) || state.head.dry) return;
    const workflow = { workspace: state.head.workspace, name: state.head.workflow };
    const prefix = heldRunsPrefix(workflow);
    const events: RunEvent[] = [{ at: Date.now(), run: { status }, held: true }];
    yield runsItem(entryKey(id, entries), encodeJson({ events }));
    yield runsItem(openKey(id), Buffer.of());
    yield runsItem(prefix + id, Buffer.of());
    this.held++;
    this.#shards.add(shardOf(id));
    this.#workflows.set(prefix, { ...workflow, runs: (this.#workflows.get(prefix)?.runs ?? 0) + 1 });
  }
}

/** A paused workflow already waits for a person. */
function scheduledWorkflows({ entries }: Snapshot): WorkflowDocument[] {
  const keys = new Set(entries.map(([key]) => key));
  return entries
    .flatMap(([key, { value }]) => (key.startsWith(documentKey("workflow", "")) ? [value as WorkflowDocument] : []))
    .filter(({ active }) => active?.on?.some(({ cron }) => cron))
    .filter(({ workspace, name }) => !keys.has(documentKey("paused-workflow", workspace, name)));
}

function runsItem(key: string, value: Uint8Array): Item {
  return [{ kind: "state", bucket: "runs", key }, value];
}

function holdItem(...asking: Parameters<typeof newHold>): Item {
  const hold = newHold(...asking);
  return runsItem(holdKey(hold.approval), encodeJson(hold));
}

function askAboutRuns(count: number, takenAt: string): string {
  return (
    `Release the runs that were open in the backup of ${takenAt} (${count} in all)? ` +
    "A run that went on after the backup will make those calls again, so cancel such runs first. " +
    "Rejecting cancels all that are still held."
  );
}

function askAboutSchedule(takenAt: string): string {
  return (
    `Start the schedule again, with a run for the latest time that it missed since the backup of ${takenAt}? ` +
    "The old store may already have made that run. Rejecting skips the missed times, and starts the schedule from now."
  );
}
