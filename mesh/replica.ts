import type { Logger } from "pino";
import { hasCode, messageOf, PcxError } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import { openEnvironment } from "./environment.ts";
import { lockFolder } from "./folder-lock.ts";
import { createListeners } from "./listeners.ts";
import type { ConfigEntry, Mesh, Stop } from "./mesh.ts";
import { coalesce, logFailures, repeatEvery } from "./pacing.ts";
import { loadCopy, type Position } from "./replica/copy.ts";
import { fetchLacking, fetchUpdate } from "./replica/fetch-update.ts";

/** Often enough that a change whose hint was lost is in force within a second. */
const POLL_MS = 300;
const ASK_FOR_LACKING_MS = SECOND;
const SAVE_CURRENT_AT_MS = 30 * SECOND;
/** Longer than a NATS leader that is cut off takes to notice. */
const BELIEVE_STEP_BACK_MS = 25 * SECOND;
const SNAPSHOT_EVERY_COMMITS = 100;

/** This process's copy of the configuration. Reads are from memory and never wait for the mesh. */
export interface Replica {
  readonly sequence: number;
  /** When it last knew that it was current, or 0 if it never did. Survives a restart. */
  readonly currentAt: number;
  get(key: string): ConfigEntry | undefined;
  /** In key order. */
  entries(prefix: string): Iterable<[string, ConfigEntry]>;
  /** The sealed bytes of a secret that an entry names. */
  secret(id: string): Uint8Array | undefined;
  /** Called once `get` shows the changes, removals included. */
  onChange(listener: (keys: readonly string[]) => void): Stop;
  /** Resolves when it holds everything up to the head as of this call. Fails as `unavailable`. */
  catchUp(): Promise<void>;
  close(): Promise<void>;
}

export interface ReplicaOptions {
  /** For this replica alone. */
  readonly folder: string;
  readonly mesh: Mesh;
  readonly log: Logger;
}

export async function openReplica({ folder, mesh, log }: ReplicaOptions): Promise<Replica> {
  const unlock = await lockFolder(folder);
  const environment = await openEnvironment(folder).catch((error: unknown) => {
    unlock();
    throw error;
  });
  const copy = loadCopy(environment);
  const listeners = createListeners<[readonly string[]]>();
  const following = logFailures(log, {
    failing: "cannot check for configuration changes, so the last known configuration stays in force",
    recovered: "the configuration is current again",
  });
  const saving = logFailures(log, {
    failing: "configuration changes are in force, but this process's copy on disk is behind",
    recovered: "the copy of the configuration on disk is current again",
  });
  const completing = logFailures(log, {
    failing: "cannot fetch a secret that the configuration names",
    recovered: "secrets can be fetched again",
  });
  const opened = copy.position;
  let saved = opened;
  let behindSince: number | undefined;
  let closed = false;

  const save = coalesce(async () => {
    const { position } = copy;
    if (position === saved) return;
    try {
      await copy.save();
      saved = position;
      environment.restoreBallast();
      saving.succeeded();
    } catch (error) {
      // The next poll tries again. A revocation should outlast a restart, and is worth the ballast.
      if (position.sequence !== saved.sequence) environment.dropBallast();
      saving.failed(error);
    }
  });

  function isWorthSaving(): boolean {
    const { storeId, sequence, currentAt } = copy.position;
    return storeId !== saved.storeId || sequence !== saved.sequence || currentAt - saved.currentAt > SAVE_CURRENT_AT_MS;
  }

  /** A NATS leader that has been replaced gives stale answers for a while, which must not undo a revocation. */
  function doubtStepBack({ storeId, sequence }: Position): void {
    const known = copy.position;
    if (known !== opened && storeId === known.storeId && sequence < known.sequence) {
      behindSince ??= performance.now();
      if (performance.now() - behindSince < BELIEVE_STEP_BACK_MS)
        throw new PcxError(
          "unavailable",
          "the store is behind this process's copy; if it stays behind, the process will follow it",
        );
    }
    behindSince = undefined;
  }

  const catchUp = coalesce(async () => {
    try {
      const update = await fetchUpdate(mesh, copy, behindSince !== undefined);
      doubtStepBack(update.position);
      if (closed) throw new PcxError("unavailable", "the replica is closed");
      copy.apply(update);
      following.succeeded();
      if (update.entries.size > 0) listeners.emit([...update.entries.keys()]);
    } catch (error) {
      if (!closed) following.failed(error);
      throw hasCode(error, "unavailable") ? error : new PcxError("unavailable", messageOf(error), { cause: error });
    } finally {
      if (!closed && isWorthSaving()) void save();
    }
  });

  /** Apart from `catchUp`, so that a secret which cannot be read holds up no revocation. */
  async function completeSecrets(): Promise<void> {
    const ids = copy.lacking();
    if (ids.length === 0) return;
    const { storeId } = copy.position;
    const secrets = await fetchLacking(mesh, ids);
    if (secrets.size === 0 || (await mesh.storeId()) !== storeId || copy.position.storeId !== storeId || closed) return;
    copy.apply({ position: copy.position, entries: new Map(), secrets });
    const users = [...copy.entries].filter(([, entry]) => entry.secrets?.some((id) => secrets.has(id)));
    listeners.emit(users.map(([key]) => key));
  }

  const stopCompleting = repeatEvery(completeSecrets, ASK_FOR_LACKING_MS, completing);
  const follow = (): void => void catchUp().catch(() => {});
  const stopHints = mesh.config.onAppend(follow);
  const timer = setInterval(follow, POLL_MS).unref();
  follow();

  return {
    get sequence() {
      return copy.position.sequence;
    },
    get currentAt() {
      return copy.position.currentAt;
    },
    get: (key) => copy.entries.get(key),
    entries: copy.withPrefix,
    secret: (id) => copy.secrets.get(id),
    onChange: (listener) =>
      listeners.add((keys) => {
        // One listener's bug must not keep a revocation from the others.
        try {
          listener(keys);
        } catch (error) {
          log.error({ err: error }, "a configuration change could not be applied");
        }
      }),
    catchUp,
    async close() {
      if (closed) return;
      closed = true;
      clearInterval(timer);
      stopHints();
      stopCompleting();
      await save();
      await environment.close();
      unlock();
    },
  };
}

/** Keeps the store's snapshot near the head, so that a new process need not read the whole log. */
export function keepSnapshots(replica: Replica, mesh: Mesh, log: Logger): Stop {
  const failures = logFailures(log, {
    failing: "cannot save a snapshot of the configuration, so new processes will start more slowly",
    recovered: "snapshots of the configuration are saved again",
  });
  let savedSequence = 0;

  const saveIfDue = coalesce(async () => {
    if (Math.abs(replica.sequence - savedSequence) < SNAPSHOT_EVERY_COMMITS) return;
    try {
      // Fails while the replica holds another store's data, which must not be saved into this one.
      await replica.catchUp();
      const snapshot = { sequence: replica.sequence, entries: [...replica.entries("")] };
      await mesh.config.saveSnapshot(snapshot);
      savedSequence = snapshot.sequence;
      failures.succeeded();
    } catch (error) {
      failures.failed(error);
    }
  });

  const timer = setInterval(saveIfDue, 2 * SECOND).unref();
  return () => clearInterval(timer);
}
