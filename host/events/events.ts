import type { Logger } from "pino";
import type { Stop } from "../../mesh/mesh.ts";
import { logFailures, pause } from "../../mesh/pacing.ts";
import { Singleton } from "../../mesh/singleton.ts";
import { isEventName } from "../../proto/events.ts";
import { messageOf } from "../../proto/failure.ts";
import { HOUR, SECOND } from "../../proto/units.ts";
import { concurrently } from "../core/store/concurrently.ts";
import { ApprovalCommits } from "./approval-commits.ts";
import { BudgetEvents } from "./budgets.ts";
import { Dispatcher, type DispatcherDeps } from "./dispatcher.ts";

const ROUND_MS = 300;
const SETTLE_MS = 3 * SECOND;

export interface EventsDeps extends DispatcherDeps {
  /** This host's. */
  readonly name: string;
  readonly log: Logger;
  /** Sends the stored notices until the signal aborts. */
  deliverNotices(signal: AbortSignal): Promise<void>;
}

/** A host's part in built-in events. One host at a time hands them out, and none does while nothing listens. */
export class Events {
  readonly budgets: BudgetEvents;
  readonly #deps: EventsDeps;
  readonly #commits: ApprovalCommits;
  #job: Singleton | undefined;
  #stopFollowing: Stop | undefined;

  constructor(deps: EventsDeps) {
    const { mesh, store, events } = deps;
    this.#deps = deps;
    this.budgets = new BudgetEvents(mesh.state, store.documents, events);
    this.#commits = new ApprovalCommits(mesh, store, events);
  }

  /** Call once workflows can start. */
  start(): void {
    this.#stopFollowing = this.#deps.store.replica.onChange((keys) => {
      if (keys.some((key) => /^(notify|workflow)\//.test(key))) this.#reconsider();
      if (!this.#job) return;
      // A budget that is lowered below what is spent lets no call through, so no usage would show it.
      const accounts = keys.filter((key) => /^(caller|connection)\//.test(key));
      this.#inBackground(concurrently(accounts, (account) => this.budgets.check(account, new Date().toISOString())));
    });
    this.#reconsider();
  }

  async close(): Promise<void> {
    this.#stopFollowing?.();
    await this.#job?.close();
  }

  #reconsider(): void {
    const { documents } = this.#deps.store;
    const triggers = documents.list("workflow").flatMap(({ active }) => active?.on ?? []);
    const isNeeded = documents.list("notify").length > 0 || triggers.some(({ event = "" }) => isEventName(event));
    if (isNeeded && !this.#job) {
      // Here and now, so that no commit falls between the first listener and the host that gets the job.
      this.#inBackground(this.#commits.begin());
      this.#job = new Singleton(this.#deps, "events", (signal) => this.#work(signal));
    } else if (!isNeeded && this.#job) {
      this.#inBackground(this.#job.close());
      this.#inBackground(this.#commits.end());
      this.#job = undefined;
    }
  }

  async #work(signal: AbortSignal): Promise<void> {
    const dispatcher = new Dispatcher(this.#deps);
    const repeat = async (what: string, pauseMs: number, page: () => Promise<boolean>): Promise<void> => {
      const failures = logFailures(this.#deps.log, { failing: `cannot ${what}`, recovered: `can ${what} again` });
      while (!signal.aborted) {
        try {
          while (!signal.aborted && (await page()));
          failures.succeeded();
        } catch (error) {
          if (!signal.aborted) failures.failed(error);
        }
        await pause(pauseMs, signal);
      }
    };
    await Promise.all([
      repeat("hand out events", ROUND_MS, () => this.#commits.follow().then(() => dispatcher.handOut())),
      repeat("start workflows from events", ROUND_MS, () => dispatcher.startWorkflows()),
      repeat("check tentative events", SETTLE_MS, () => dispatcher.settleTentative()),
      repeat("forget old events", HOUR, () => dispatcher.forgetOld()),
      this.#deps.deliverNotices(signal),
    ]);
  }

  #inBackground(work: Promise<void>): void {
    work.catch((error: unknown) => this.#deps.log.warn(`cannot follow a change for events: ${messageOf(error)}`));
  }
}
