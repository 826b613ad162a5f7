import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { KeyPage, State, Versioned } from "../../../mesh/mesh.ts";
import { everyValue } from "../../../mesh/state-pages.ts";
import { hasCode } from "../../../proto/failure.ts";
import { MINUTE } from "../../../proto/units.ts";
import type { RunSummary, RunsPage, RunsQuery } from "../../../proto/workflow/api.ts";
import type { Journal } from "./journal.ts";
import { type RunState, timeOf } from "./state.ts";

/** Summaries are filed by workflow within windows of time, so that no listing has to pass over them all. */
const WINDOW_MS = 10 * MINUTE;
const DEFAULT_PAGE = 50;
/** What one page looks through before it hands back `next`. */
const MAX_SCANNED = 20_000;
const PAGE = 1000;
const REMOVED_AT_ONCE = 16;

interface Stored extends RunSummary {
  readonly claim?: string | undefined;
  /** How long the journal was. */
  readonly entries: number;
}

export function everyUnder(store: State, page: Omit<KeyPage, "limit">, limit = PAGE): AsyncGenerator<Versioned> {
  return everyValue(store, "runs", { ...page, limit });
}

/** Sorts the other way, so that the newest come first. */
function inverted(text: string): string {
  return text.replace(/[\da-z]/g, (digit) => (35 - Number.parseInt(digit, 36)).toString(36));
}

function windowOf(time: number): string {
  return inverted(
    Math.floor(time / WINDOW_MS)
      .toString(36)
      .padStart(6, "0"),
  );
}

/** WORKSPACE/WINDOW/WORKFLOW. Each group that has runs is listed under the stored prefix `shelf/`. */
function groupOf({ id, workspace, workflow }: RunSummary): string {
  return `${workspace}/${windowOf(timeOf(id))}/${workflow}`;
}

/** The list of runs. A run's journal is the truth, and its summary here follows just behind. */
export class History {
  readonly #store: State;
  /** Of the summary that was last saved from here, which spares a read before the next. */
  readonly #revisions = new WeakMap<RunState, number>();
  #noted = { window: "", groups: new Set<string>() };

  constructor(store: State) {
    this.#store = store;
  }

  /** Never over a later summary: a host that was frozen may still be saving a run that another has since ended. */
  async save({ state, revision: entries }: Pick<Journal, "state" | "revision">): Promise<void> {
    const summary: Stored = { ...state.summary(), claim: state.head.claim, entries };
    const group = groupOf(summary);
    const window = windowOf(Date.now());
    if (this.#noted.window !== window) this.#noted = { window, groups: new Set() };
    if (!this.#noted.groups.has(group)) await this.#store.put("runs", `shelf/${group}`, Buffer.of());
    this.#noted.groups.add(group);
    const key = `summary/${group}/${inverted(summary.id)}`;
    for (let over = this.#revisions.get(state) ?? 0; ; ) {
      try {
        this.#revisions.set(state, await this.#store.put("runs", key, encodeJson(summary), over));
        return;
      } catch (error) {
        if (!hasCode(error, "conflict")) throw error;
      }
      const stored = await this.#store.get("runs", key);
      if (stored && decodeJson<Stored>(stored.value).entries > entries) return;
      over = stored?.revision ?? 0;
    }
  }

  async list(workspace: string, query: RunsQuery, maySee: (workflow: string) => boolean): Promise<RunsPage> {
    const { workflow, status, dry, held, limit = DEFAULT_PAGE } = query;
    const items: RunSummary[] = [];
    const reading = status || dry !== undefined || held !== undefined ? Math.max(limit, PAGE) : limit;
    let scanned = 0;
    let { before } = query;
    const isWanted = (name: string): boolean => maySee(name) && (workflow ?? name) === name;
    const matches = (run: RunSummary): boolean =>
      [run.status, undefined].includes(status) &&
      [run.dry, undefined].includes(dry) &&
      [run.held ?? false, undefined].includes(held);
    for await (const groups of this.#windows(workspace, before, isWanted)) {
      for (let page = await this.#newest(groups, before, reading); page.length > 0; ) {
        for (const { claim: _, entries: __, ...summary } of page) {
          if (items.length === limit || ++scanned > MAX_SCANNED) return { items, next: before };
          if (matches(summary)) items.push(summary);
          before = summary.id;
        }
        page = page.length < reading ? [] : await this.#newest(groups, before, reading);
      }
    }
    return { items };
  }

  /** No stored run began before this time. */
  async earliestStart(): Promise<number> {
    let earliest = Infinity;
    for await (const { key } of everyUnder(this.#store, { prefix: "shelf/" }))
      earliest = Math.min(earliest, Number.parseInt(inverted(key.split("/")[2] as string), 36) * WINDOW_MS);
    return earliest;
  }

  /** Removes the runs that ended before this time. One that has not ended stays, however old. */
  async removeEnded(cutoff: number, isWanted: () => boolean): Promise<void> {
    for await (const { key } of everyUnder(this.#store, { prefix: "shelf/" })) {
      const group = key.slice("shelf/".length);
      const window = group.split("/")[1] as string;
      if (window < windowOf(cutoff)) continue;
      let kept = 0;
      let removing: Promise<void>[] = [];
      for await (const { key: place, value } of everyUnder(this.#store, { prefix: `summary/${group}/` })) {
        if (!isWanted()) break;
        const summary = decodeJson<Stored>(value);
        if (summary.endedAt && Date.parse(summary.endedAt) < cutoff) removing.push(this.#remove(place, summary));
        else kept++;
        removing.at(-1)?.catch(() => {});
        if (removing.length < REMOVED_AT_ONCE) continue;
        await Promise.all(removing);
        removing = [];
      }
      await Promise.all(removing);
      if (!isWanted()) return;
      // A window that ended only recently may still get runs.
      if (kept === 0 && window > windowOf(Date.now() - WINDOW_MS)) await this.#store.delete("runs", key);
    }
  }

  async #remove(place: string, { id, claim }: Stored): Promise<void> {
    const claimed = claim ? await this.#store.get("runs", claim) : undefined;
    if (claimed && decodeJson(claimed.value) === id) await this.#store.delete("runs", claimed.key);
    await this.#store.clear("runs", `run/${id}/`);
    await this.#store.delete("runs", place);
  }

  /** The wanted groups of each window, newest window first. */
  async *#windows(
    workspace: string,
    before: string | undefined,
    isWanted: (workflow: string) => boolean,
  ): AsyncGenerator<string[]> {
    const prefix = `shelf/${workspace}/`;
    let groups: string[] = [];
    for await (const { key } of everyUnder(
      this.#store,
      { prefix, after: before && prefix + windowOf(timeOf(before)) },
      200,
    )) {
      const [, , window, workflow = ""] = key.split("/");
      if (groups.length > 0 && groups[0]?.split("/")[1] !== window) {
        yield groups;
        groups = [];
      }
      if (isWanted(workflow)) groups.push(key.slice("shelf/".length));
    }
    yield groups;
  }

  async #newest(groups: readonly string[], before: string | undefined, limit: number): Promise<Stored[]> {
    const pages = await Promise.all(
      groups.map((group) => {
        const prefix = `summary/${group}/`;
        return this.#store.list("runs", { prefix, after: before && prefix + inverted(before), limit });
      }),
    );
    const summaries = pages.flat().map(({ value }) => decodeJson<Stored>(value));
    return summaries.sort((a, b) => (a.id < b.id ? 1 : -1)).slice(0, limit);
  }
}
