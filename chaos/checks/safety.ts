/** Nothing happened that must never happen. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Fleet } from "../fleet/fleet.ts";
import { HOSTS, type Outside } from "../fleet/outside.ts";
import type { History } from "../history.ts";
import { effectPath } from "../work/errand.ts";
import type { Stored } from "./stored.ts";
import { repeatsIn, type Verdict, verdict } from "./verdict.ts";

export function insideUnreached({ intrusions }: Outside, { logs }: Stored): Verdict {
  const refusalsOf = (name: string): number => logs.refusals.records.filter(({ host }) => host === name).length;
  return verdict(
    "the inside upstream saw no connection",
    { "refusals of its name": refusalsOf(HOSTS.inside), "refusals of a flipped name": refusalsOf(HOSTS.shifty) },
    intrusions.map((address) => `${address} connected to it`),
  );
}

export function sentOnce({ effects }: Outside): Verdict {
  const repeated = repeatsIn(effects.map(({ path }) => path)).map((path) => `POST ${path} came again`);
  return verdict("no external call was made twice", { calls: effects.length }, repeated);
}

export function sentWithApproval({ effects }: Outside, { approvals, decisions }: History): Verdict {
  const prefix = effectPath("gated", "");
  const gated = effects.filter(({ path }) => path.startsWith(prefix));
  const unapproved = gated.filter(({ path, at }) => at < (approvals[path.slice(prefix.length)] ?? Infinity));
  return verdict(
    "no external call was made without approval",
    { "gated calls": gated.length, rejections: decisions.filter(({ approved }) => !approved).length },
    unapproved.map(({ path }) => `nobody had approved POST ${path}`),
  );
}

export function confirmedOnce({ payments: paid }: Outside, { payments, unpaidCopies }: History): Verdict {
  const unapproved = paid.filter(({ body, at }) => at < (payments[body]?.approvedAt ?? Infinity));
  return verdict(
    "a held request was sent only after its yes, and at most once",
    { payments: paid.length, "refused copies": unpaidCopies },
    [
      ...unapproved.map(({ body }) => `nobody had approved ${body}`),
      ...repeatsIn(paid.map(({ body }) => body)).map((body) => `${body} came again`),
    ],
  );
}

/** Stored logs and runs are searched as the replies that they came in. No disk may hold it, not only a node's. */
export function secretKept({ secret, leaks, machines, outside }: Fleet, { logs }: Stored): Verdict {
  const files = Object.values(machines).flatMap(({ disk }) =>
    readdirSync(disk, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => join(parentPath, name)),
  );
  const counts = {
    "replies that quoted it": logs.traffic.records.filter(({ masked }) => masked).length,
    "keys delivered": outside.keys.size,
    files: files.length,
  };
  return verdict("no secret is in a log, a reply or a disk", counts, [
    ...[...new Set(leaks)].map((url) => `a reply from ${url} holds it`),
    ...Object.values(machines).flatMap(({ name, output }) => (output.includes(secret) ? `${name} printed it` : [])),
    ...(outside.siem.holdsSecret ? ["an exported record holds it"] : []),
    ...files.filter((file) => readFileSync(file).includes(secret)).map((file) => `${file} holds it`),
  ]);
}
