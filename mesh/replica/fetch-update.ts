import { randomInt } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { PcxError } from "../../proto/failure.ts";
import type { ConfigEntry, Mesh } from "../mesh.ts";
import { inSlices } from "../pacing.ts";
import type { LocalCopy, Update } from "./copy.ts";

/** Further behind than this, the snapshot is the shorter way. */
const FAR_BEHIND_COMMITS = 500;
const COMMITS_A_PAGE = 200;
const SECRETS_AT_ONCE = 64;

/**
 * Everything between a copy and the head of the log, as one step, so that no state of the past comes into force.
 * It is gathered in slices, and the copy does not change until it is applied. `mayDiffer` says that the log may no longer begin with the copy's commits.
 */
export async function fetchUpdate(mesh: Mesh, copy: LocalCopy, mayDiffer: boolean): Promise<Update> {
  const currentAt = Date.now();
  const [storeId, firstHead] = await Promise.all([mesh.storeId(), mesh.config.head()]);
  const known = copy.position;
  const entries = new Map<string, ConfigEntry | null>();
  const secrets = new Map<string, Uint8Array>();
  let head = firstHead;
  let sequence = known.sequence;

  // A head behind ours means that the store was put back to an earlier time.
  const afresh = mayDiffer || storeId !== known.storeId || head < known.sequence;
  if (!afresh && head === sequence) return { position: { storeId, sequence, currentAt }, entries, secrets };
  if (head === 0 && known.sequence > 0) throw notRestored("is empty");

  if (afresh || sequence === 0 || head - sequence > FAR_BEHIND_COMMITS) {
    const snapshot = (await mesh.config.loadSnapshot()) ?? { sequence: 0, entries: [] };
    // Only then: with no snapshot, later commits may be the first of a restore that has begun since.
    if (snapshot.sequence > head) head = await mesh.config.head();
    if (snapshot.sequence > head) throw notRestored("is only partly restored");
    if (afresh || snapshot.sequence > sequence) {
      for (const key of copy.entries.keys()) entries.set(key, null);
      for (const [key, entry] of snapshot.entries) entries.set(key, entry);
      sequence = snapshot.sequence;
    }
  }

  const isHeld = (id: string): boolean => secrets.has(id) || (!afresh && copy.secrets.has(id));
  do {
    while (sequence < head) {
      const commits = await mesh.config.read(sequence, COMMITS_A_PAGE);
      if (commits[0]?.sequence !== sequence + 1) throw storeChanged();
      for (const { changes } of commits) await inSlices(changes, ({ key, after }) => entries.set(key, after));
      sequence += commits.length;
    }
    const wanted = new Set<string>();
    await inSlices(entries.values(), (entry) => {
      for (const id of entry?.secrets ?? []) if (!isHeld(id)) wanted.add(id);
    });
    await fetchSecrets(mesh, [...wanted], secrets);
    // A secret that is gone was replaced by a later commit, which must then be part of this step.
    if (![...wanted].every(isHeld)) head = await mesh.config.head();
  } while (sequence < head);

  const { id, format } = await mesh.label();
  if (id !== storeId) throw storeChanged();
  await inSlices(entries, ([key, entry]) => {
    // Another store may hold other bytes under a secret's id, so there such an entry counts as changed.
    if (afresh && entry?.secrets?.length) return;
    if (isDeepStrictEqual(entry, copy.entries.get(key) ?? null)) entries.delete(key);
  });
  return { position: { storeId, sequence, currentAt }, entries, secrets, format };
}

/** A NATS leader that has been replaced can say that a new secret does not exist, so none is given up for lost. */
export async function fetchLacking(mesh: Mesh, ids: readonly string[]): Promise<Map<string, Uint8Array>> {
  const secrets = new Map<string, Uint8Array>();
  // From anywhere, or those that really are lost could hide the rest.
  const first = randomInt(ids.length);
  await fetchSecrets(mesh, [...ids.slice(first), ...ids.slice(0, first)].slice(0, SECRETS_AT_ONCE), secrets);
  return secrets;
}

async function fetchSecrets(mesh: Mesh, ids: string[], into: Map<string, Uint8Array>): Promise<void> {
  const pages = Array.from({ length: Math.ceil(ids.length / SECRETS_AT_ONCE) }, (_, page) =>
    ids.slice(page * SECRETS_AT_ONCE, (page + 1) * SECRETS_AT_ONCE),
  );
  // The embedded store answers without a turn of the event loop.
  await inSlices(pages, async (page) => {
    for (const secret of await Promise.all(page.map((id) => mesh.state.get("secrets", id))))
      if (secret) into.set(secret.key, secret.value);
  });
}

function notRestored(condition: string): PcxError {
  return new PcxError(
    "unavailable",
    `the store ${condition}, so this process keeps the configuration it had; ` +
      "restore a backup with pcx restore, or remove this process's data folder to start from nothing",
  );
}

function storeChanged(): PcxError {
  return new PcxError("unavailable", "the store was replaced while it was being read; try again");
}
