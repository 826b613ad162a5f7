/** Nothing that was acknowledged is lost. */
import { isDeepStrictEqual } from "node:util";
import { hasEnded, type RunSummary } from "../../proto/workflow/api.ts";
import type { Siem } from "../fleet/siem.ts";
import type { History } from "../history.ts";
import { changeIn } from "../work/slots.ts";
import type { Stored } from "./stored.ts";
import { repeatsIn, type Verdict, verdict } from "./verdict.ts";

export function changesKept({ changes, memories }: History, stored: Stored, secret: string): Verdict {
  const committed = stored.audit.flatMap((entry) => entry.changes).filter(({ kind }) => kind === "connection");
  const audited = new Set(committed.map(({ after }) => changeIn(after?.url)));
  const stale = stored.slots.filter(({ slot, path, key }) => {
    const last = committed.findLast(({ name, after }) => name === slot && after);
    const change = changeIn(last?.after?.url);
    return changeIn(path) !== change || key !== `Bearer ${secret}-${change}`;
  });
  return verdict("no acknowledged change is lost", { changes: changes.length, "memory writes": memories.length }, [
    ...changes.filter((change) => !audited.has(change)).map((change) => `change ${change} is not in the audit log`),
    ...stale.map(({ gateway, slot }) => `${gateway} does not serve ${slot} as its last change left it`),
    ...memories.filter((key) => stored.memories.get(key) !== key).map((key) => `the memory ${key} is gone`),
  ]);
}

/** Only a full disk may lose one, and then it must be counted. */
export function refusalsKept(history: History, { logs }: Stored): Verdict {
  const logged = new Set(logs.refusals.records.map(({ requestId }) => requestId));
  const missing = history.refusals.filter(({ requestId }) => !logged.has(requestId));
  const unexcused = missing.filter((refusal) => !history.was(refusal.gateway, "full", refusal));
  const gap = missing.length - unexcused.length;
  const { dropped } = logs.refusals;
  // A tool's requests share their call's id.
  const proxied = logs.traffic.records.flatMap(({ requestId, module }) => (module ? [] : (requestId ?? [])));
  const judged = verdict("no refusal is lost, and no request is logged twice", { refusals: history.refusals.length }, [
    ...unexcused.map(({ gateway, requestId }) => `the refusal ${requestId} by ${gateway} is not in the log`),
    ...(gap > dropped ? [`a full disk lost ${gap} refusals, and the log counts ${dropped}`] : []),
    ...repeatsIn(proxied).map((requestId) => `the request ${requestId} is logged twice`),
  ]);
  return gap > 0 ? { ...judged, basis: `${judged.basis}, ${gap} of them in a counted gap` } : judged;
}

/** Only what a full disk kept out of the log may be missing, and the export's own status must count it. */
export function refusalsExported({ idsByRequest, repeats }: Siem, history: History, stored: Stored): Verdict {
  const logged = new Set(stored.logs.refusals.records.flatMap(({ requestId }) => requestId ?? []));
  const unlogged = history.refusals.filter(({ requestId }) => !logged.has(requestId) && !idsByRequest.has(requestId));
  const counted = stored.exports.find(({ log }) => log === "denied")?.gaps.dropped?.records ?? 0;
  const renamed = history.refusals.filter(({ requestId }) => (idsByRequest.get(requestId)?.size ?? 0) > 1);
  return verdict(
    "each refusal is exported, always with the same id",
    { refusals: idsByRequest.size, "records sent again": repeats },
    [
      ...[...logged].filter((id) => !idsByRequest.has(id)).map((id) => `the refusal ${id} never arrived`),
      ...(unlogged.length > counted ? [`${unlogged.length} were lost, and the export counts ${counted}`] : []),
      ...renamed.map(({ requestId }) => `the refusal ${requestId} came with more than one id`),
    ],
  );
}

export function resultsKept({ runs, results, decisions }: History, stored: Stored): Verdict {
  const outputOf = (run: string, step: string): unknown => stored.runs.get(run)?.steps[step]?.output;
  const listed = new Set(stored.listedRuns.map(({ id }) => id));
  const counts = { runs: runs.length, results: results.length, decisions: decisions.length };
  return verdict("no step result is lost", counts, [
    ...runs.filter((run) => !stored.runs.has(run) || !listed.has(run)).map((run) => `${run} is gone`),
    ...results
      .filter(({ run, step, output }) => !isDeepStrictEqual(outputOf(run, step), output))
      .map(({ run, step }) => `the step ${step} of ${run} no longer has the output that it showed`),
    ...decisions
      .filter(({ run, approved }) => (outputOf(run, "ask") as { approved?: boolean })?.approved !== approved)
      .map(({ run }) => `the decision on ${run} is gone`),
  ]);
}

export function runsEnded({ runs, listedRuns }: Stored): Verdict {
  const succeeded = listedRuns.filter(({ status }) => status === "succeeded");
  const open = (some: readonly RunSummary[], words: string): string[] =>
    some.filter(({ status }) => !hasEnded(status)).map(({ id, status }) => `${id} is still ${words}${status}`);
  const breaches = [...open([...runs.values()], ""), ...open(listedRuns, "listed as ")];
  return verdict("every run ended", { runs: runs.size, "successful runs": succeeded.length }, breaches);
}
