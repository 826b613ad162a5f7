import type { Logger } from "pino";
import { decodeJson } from "../../mesh/format.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import { logFailures, pause } from "../../mesh/pacing.ts";
import type { NotifyStatus, NotifyTest } from "../../proto/api/notify.ts";
import { parseMailbox } from "../../proto/config/mail.ts";
import type { StoredRule } from "../../proto/config/notify.ts";
import type { BuiltInEvent } from "../../proto/events.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import type { NoticeOutcome } from "../../proto/gateway/notice.ts";
import { encodeGatewayRequest } from "../../proto/gateway/rpc.ts";
import { SECOND } from "../../proto/units.ts";
import { concurrently } from "../core/store/concurrently.ts";
import type { Store } from "../core/store/store.ts";
import { Backlogs, type Batch, keyOf, type Receiver, sizeOf } from "./backlog.ts";
import { Sender } from "./sender.ts";
import { asMail, asWebhook, type Notice, noticeOf, testNotice } from "./wording.ts";

export const NOTICE_TIMEOUT_MS = 20 * SECOND;
/** So that the gateway's own timeout, which says more, comes first. */
const GRACE_MS = 2 * SECOND;
/** For backlogs that another host stored as it lost the job. */
const LOOK_AGAIN_MS = 10 * SECOND;
const MAX_WARNINGS = 20;
const MAX_FAILURE_LENGTH = 1000;

export interface NotifierDeps {
  readonly mesh: Mesh;
  readonly store: Store;
  readonly log: Logger;
  /** Where people open the console. */
  origin(): string;
}

/** Turns events into notices by each workspace's `notify` rules, and has gateways send them. */
export class Notifier {
  /** Attempts since this host started. */
  readonly attempts = { delivered: 0, failed: 0 };
  readonly #deps: NotifierDeps;
  readonly #backlogs: Backlogs;
  /** Set while this is the host that delivers. */
  #delivering: { readonly signal: AbortSignal; readonly senders: Map<string, Sender> } | undefined;

  constructor(deps: NotifierDeps) {
    this.#deps = deps;
    this.#backlogs = new Backlogs(deps.mesh.state);
  }

  /** For `pcx status`. */
  get warnings(): string[] {
    const failing = this.#senders.filter(({ failure }) => failure !== undefined).slice(0, MAX_WARNINGS);
    return failing.map(({ receiver, failure }) => {
      const where = receiver.workspace === DEFAULT_WORKSPACE ? "" : `in workspace ${receiver.workspace}, `;
      const connection = this.#ruleOf(receiver)?.connection;
      return `${where}notices on connection ${connection} are not delivered, and will be tried again: ${failure}`;
    });
  }

  /** When the oldest event happened that this host has yet to deliver. */
  get waitingSince(): number | undefined {
    const times = this.#senders.flatMap(({ backlog }) => (backlog ? Date.parse(backlog.since) : []));
    return times.length > 0 ? Math.min(...times) : undefined;
  }

  /** Resolves once the notices are stored. */
  async add(events: readonly BuiltInEvent[]): Promise<void> {
    for (const workspace of new Set(events.map((event) => event.workspace))) {
      await concurrently(this.#rulesOf(workspace), async (rule) => {
        const wanted = events.filter((event) => event.workspace === workspace && wants(rule, event));
        if (wanted.length > 0) await this.#enqueue({ workspace, rule: rule.id }, { events: wanted, omitted: {} });
      });
    }
  }

  /** Sends what is stored, until the signal aborts. For one host at a time. */
  async deliver(signal: AbortSignal): Promise<void> {
    const { store, log } = this.#deps;
    const delivering = { signal, senders: new Map<string, Sender>() };
    const retryAll = (): Promise<unknown> =>
      Promise.all([...delivering.senders.values()].map((each) => each.retryNow()));
    const stopFollowing = store.replica.onChange((keys) => {
      if (keys.some((key) => /^(notify|(disabled-)?connection)\//.test(key))) void retryAll();
    });
    const looking = logFailures(log, { failing: "cannot look for notices", recovered: "can look for notices again" });
    this.#delivering = delivering;
    while (!signal.aborted) {
      for (const [key, { isAtRest }] of delivering.senders) if (isAtRest) delivering.senders.delete(key);
      await this.#wakeAll().then(looking.succeeded, looking.failed);
      await pause(LOOK_AGAIN_MS, signal);
    }
    stopFollowing();
    if (this.#delivering === delivering) this.#delivering = undefined;
    // A notice that is on its way would otherwise be sent again by the next host.
    await retryAll();
  }

  async list(workspace: string): Promise<NotifyStatus[]> {
    const statuses = new Map<string, NotifyStatus>(
      this.#rulesOf(workspace).map(({ id, ...rule }) => [id, { ...rule, waiting: 0 }]),
    );
    for await (const [{ rule }, backlog] of this.#backlogs.all(workspace)) {
      const status = statuses.get(rule);
      if (!status) continue;
      status.waiting += sizeOf(backlog);
      status.since = [backlog.since, status.since].sort()[0];
      status.failure ??= backlog.failure;
    }
    return [...statuses.values()];
  }

  /** Sends a notice by every rule, once and at once. */
  async test(workspace: string, author: string): Promise<NotifyTest[]> {
    const rules = this.#rulesOf(workspace);
    if (rules.length === 0)
      throw new PcxError("not_found", `workspace ${workspace} has no notify rules; add one to pcx.yaml, and apply it`);
    const testing = rules.map(async ({ id, ...rule }) => {
      const { failure } = await this.#send(workspace, id, rule.to, testNotice(workspace, this.#deps.origin(), author));
      return { ...rule, delivered: failure === undefined, failure };
    });
    return Promise.all(testing);
  }

  get #senders(): Sender[] {
    return [...(this.#delivering?.senders.values() ?? [])];
  }

  #rulesOf(workspace: string): readonly StoredRule[] {
    return this.#deps.store.documents.get("notify", workspace)?.rules ?? [];
  }

  #ruleOf({ workspace, rule }: Receiver): StoredRule | undefined {
    return this.#rulesOf(workspace).find(({ id }) => id === rule);
  }

  async #enqueue(receiver: Receiver, batch: Batch): Promise<void> {
    await this.#backlogs.add(receiver, batch);
    this.#wake(receiver);
  }

  async #wakeAll(): Promise<void> {
    for await (const [receiver] of this.#backlogs.all()) this.#wake(receiver);
  }

  #wake(receiver: Receiver): void {
    if (!this.#delivering) return;
    const { senders, signal } = this.#delivering;
    const deps = { backlogs: this.#backlogs, send: this.#sendBatch.bind(this), enqueue: this.#enqueue.bind(this) };
    const sender = senders.get(keyOf(receiver)) ?? new Sender(receiver, deps, signal);
    senders.set(keyOf(receiver), sender);
    sender.wake();
  }

  async #sendBatch(receiver: Receiver, batch: Batch): Promise<NoticeOutcome | undefined> {
    const { store, origin } = this.#deps;
    const { workspace, recipient } = receiver;
    // A backlog is dropped if its rule is gone, which an old copy of the configuration must not decide.
    await store.replica.catchUp();
    const rule = this.#ruleOf(receiver);
    const to = rule?.to?.filter((each) => recipient === undefined || parseMailbox(each)?.address === recipient);
    if (!rule || (recipient !== undefined && !to?.length)) return undefined;
    const outcome = await this.#send(workspace, rule.id, to, noticeOf(batch, workspace, origin()));
    this.attempts[outcome.failure === undefined ? "delivered" : "failed"]++;
    return outcome;
  }

  async #send(workspace: string, rule: string, to: StoredRule["to"], notice: Notice): Promise<NoticeOutcome> {
    const message = to ? { to, ...asMail(notice) } : asWebhook(notice);
    const request = encodeGatewayRequest({ op: "notice", workspace, rule, message, timeoutMs: NOTICE_TIMEOUT_MS });
    const outcome = await this.#deps.mesh.requests
      .send({ tier: "gateway" }, request, { timeoutMs: NOTICE_TIMEOUT_MS + GRACE_MS })
      .then(decodeJson<NoticeOutcome>, (error): NoticeOutcome => ({ failure: messageOf(error) }));
    return { ...outcome, failure: outcome.failure?.slice(0, MAX_FAILURE_LENGTH) };
  }
}

/** A rule is not told that its own connection fails: it could not say so in time, and each attempt would add to it. */
function wants({ on, connection }: StoredRule, { name, payload }: BuiltInEvent): boolean {
  return on.includes(name) && !(name === "connection.failing" && payload.connection === connection);
}
