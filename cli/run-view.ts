/** A run, as a person reads it. */
import { setTimeout as sleep } from "node:timers/promises";
import type { WriteStream } from "node:tty";
import type { Client, Run, RunStep } from "../client/index.ts";
import { hasCode, PcxError } from "../proto/failure.ts";
import { stringifyJson } from "../proto/json.ts";
import { MINUTE, SECOND } from "../proto/units.ts";
import { hasEnded, type Status } from "../proto/workflow/api.ts";
import { printable, table } from "./output.ts";

const REDRAW_MS = 80;
const OUTAGE_MS = MINUTE;
const SHOWN_ITEMS = 5;
const SHOWN_CHARACTERS = 2000;
const MARKS: Readonly<Record<Status, string>> = {
  pending: "·",
  running: "▸",
  waiting: "…",
  succeeded: "✓",
  simulated: "~",
  skipped: "-",
  failed: "✗",
  cancelled: "✗",
  outcome_unknown: "?",
};

/** How far a forEach or a repeat has come. */
interface Done {
  readonly count: number;
  readonly of: "items" | "rounds";
}

export function describeRun({ id, workflow, version, status, dry, held, error, outputs, steps }: Run): string[] {
  const entries = Object.entries(steps);
  const rows = table(
    entries.map(([name, step]) => {
      const { status, outcome, tool = "" } = step;
      const mark = outcome && outcome !== "approved" ? MARKS.skipped : MARKS[status];
      return [`${mark} ${name}`, outcome ?? status, durationOf(step), tool];
    }),
  );
  // A run that a step failed repeats that step's error, which is shown under the step.
  const isRepeated = entries.some(([, step]) => step.error && error?.detail.endsWith(`: ${step.error.detail}`));
  const hasOutputs = Object.keys(outputs ?? {}).length > 0;
  return [
    ...entries.flatMap(([, step], at) => [rows[at] as string, ...detailsOf(step).map((line) => `    ${line}`)]),
    "",
    `${id} of ${workflow} v${version}${dry ? ", dry," : ""} ${hasEnded(status) ? "ended as" : "is"} ${status}.`,
    ...(held
      ? ["It was restored from a backup, and is held. `pcx runs resume` releases it; `pcx runs cancel` ends it."]
      : []),
    ...(error && !isRepeated ? [error.detail] : []),
    ...(hasOutputs ? stringifyJson(outputs, 2).split("\n") : []),
  ];
}

function durationOf({ startedAt, endedAt }: RunStep): string {
  const ms = Date.parse(endedAt ?? "") - Date.parse(startedAt ?? "");
  return Number.isNaN(ms) ? "" : ms < SECOND ? `${ms} ms` : `${(ms / SECOND).toFixed(1)} s`;
}

function detailsOf(step: RunStep): string[] {
  const { status, input, error, log, items, rounds, approval, run, wakesAt } = step;
  if (rounds) {
    const own = detailsOf({ ...step, rounds: undefined });
    const [first, ...rest] = own.length > 0 ? own : detailsOf(rounds.at(-1) as RunStep);
    const count = rounds.length === 1 ? "1 round" : `${rounds.length} rounds`;
    return [first ? `${count}: ${first}` : count, ...rest];
  }
  if (items) {
    const telling = items.flatMap((item, index) =>
      detailsOf(item)
        .slice(0, 1)
        .map((line) => `[${index}] ${line}`),
    );
    return [`${items.length} items`, ...telling.slice(0, SHOWN_ITEMS)];
  }
  if (error) return error.detail.split("\n");
  if (status === "skipped") return log.map(({ message }) => message);
  if (status === "simulated" && input) {
    const warnings = log.flatMap(({ level, message }) => (level === "warn" ? message : []));
    return [`would send ${stringifyJson(input).slice(0, SHOWN_CHARACTERS)}`, ...warnings];
  }
  if (status !== "waiting") return [];
  return [
    approval && `for a person: pcx approve ${approval}`,
    run && `for ${run}`,
    wakesAt && `until ${wakesAt}`,
  ].flatMap((line) => line ?? []);
}

/** Resolves with the run once it has ended. Given a terminal, it shows the steps there meanwhile. */
export async function followRun(client: Client, id: string, terminal: WriteStream | undefined): Promise<Run> {
  if (!terminal) return patiently(id, () => client.runs.wait(id));
  const run = await client.runs.get(id);
  const statuses = new Map(Object.entries(run.steps).map(([step, { status }]) => [step, status]));
  const done = new Map<string, Done>();
  for (const [step, { items, rounds }] of Object.entries(run.steps)) {
    const count = (items ?? rounds ?? []).filter(({ status }) => hasEnded(status)).length;
    done.set(step, { count, of: items ? "items" : "rounds" });
  }
  const screen = new Screen(terminal);
  for (let { status, revision: after } = run; !hasEnded(status); await sleep(REDRAW_MS)) {
    const hint = status === "waiting" ? "; `pcx approvals` lists any question" : "";
    screen.draw(`${id} is ${status}${hint}`, statuses, done);
    const changes = await patiently(id, () => client.runs.changes(id, { after, wait: "50s" }));
    after = changes.revision;
    for (const change of changes.items) {
      const [, step, item, round] = /^([^[#]+)(\[\d+\])?(#\d+)?$/.exec(change.step ?? "") ?? [];
      if (step === undefined) status = change.status;
      else if (!item && !round) statuses.set(step, change.status);
      else if (hasEnded(change.status) && !(item && round))
        done.set(step, { count: (done.get(step)?.count ?? 0) + 1, of: item ? "items" : "rounds" });
    }
  }
  screen.clear();
  return client.runs.get(id);
}

/** A run outlives its host, so a wait for it does too. */
async function patiently<T>(id: string, ask: () => Promise<T>): Promise<T> {
  for (let failures = 0; ; failures++) {
    const askedAt = Date.now();
    try {
      return await ask();
    } catch (error) {
      if (!hasCode(error, "unavailable") && !hasCode(error, "unauthenticated")) throw error;
      if (Date.now() - askedAt > SECOND) failures = 0;
      if (error.code === "unauthenticated" || failures > OUTAGE_MS / SECOND)
        throw new PcxError(error.code, `${error.message}\nThe run goes on; see \`pcx runs show ${id}\``);
      await sleep(SECOND);
    }
  }
}

/** Lines that are drawn over each other. */
class Screen {
  readonly #terminal: WriteStream;
  #drawn = 0;

  constructor(terminal: WriteStream) {
    this.#terminal = terminal;
  }

  draw(title: string, statuses: ReadonlyMap<string, Status>, done: ReadonlyMap<string, Done>): void {
    const steps = [...statuses];
    const room = Math.max((this.#terminal.rows || 24) - 3, 1);
    // Of a graph that is too tall, the part where the work is.
    const first = Math.max(0, Math.min(steps.findIndex(([, status]) => !hasEnded(status)) - 2, steps.length - room));
    const rows = steps.slice(first, first + room).map(([step, status]) => {
      const { count, of } = done.get(step) ?? {};
      return [`${MARKS[status]} ${step}`, status, count ? `${count} ${of} done` : ""];
    });
    const lines = [...table(rows), title].map((line) => printable(line).slice(0, (this.#terminal.columns || 80) - 1));
    this.clear();
    this.#terminal.write(`${lines.join("\n")}\n`);
    this.#drawn = lines.length;
  }

  clear(): void {
    this.#terminal.moveCursor(0, -this.#drawn);
    this.#terminal.clearScreenDown();
    this.#drawn = 0;
  }
}
